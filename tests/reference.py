"""The measures and orders in float64, from SciPy and scikit-learn, sharing no code with ours."""

import numpy as np
from scipy import stats
from scipy.spatial import distance
from sklearn.metrics import mutual_info_score


def binned(image, bins):
    return np.floor(np.rint(image.ravel().astype(float)) * bins / 256).astype(int)


def entropy(image, bins=256):
    return stats.entropy(np.bincount(binned(image, bins)), base=2)


def between(name, r, x, bins=256):
    a, b = r.ravel().astype(float), x.ravel().astype(float)
    if name in ("l1", "l2", "max_norm"):
        norms = {"l1": distance.cityblock, "l2": distance.euclidean, "max_norm": distance.chebyshev}
        return norms[name](a, b)
    if name == "psnr":
        return np.inf if (a == b).all() else 20 * np.log10(255 / np.sqrt(np.mean((a - b) ** 2)))
    if name == "ssim":
        (va, cov), (_, vb) = np.cov(a, b, bias=True)
        c1, c2 = 2.55**2, 7.65**2
        top = (2 * a.mean() * b.mean() + c1) * (2 * cov + c2)
        return top / ((a.mean() ** 2 + b.mean() ** 2 + c1) * (va + vb + c2))
    if name in ("kl", "cross_entropy"):
        p, q = (np.bincount(binned(image, bins), minlength=bins) + 1 for image in (r, x))
        return stats.entropy(p, q, base=2) + (stats.entropy(p, base=2) if name != "kl" else 0)
    hr, hx = entropy(r, bins), entropy(x, bins)
    mi = mutual_info_score(binned(r, bins), binned(x, bins)) / np.log(2)
    return {
        "mi": mi,
        "je": hr + hx - mi,
        "ce": hx - mi,
        "iv": hr + hx - 2 * mi,
        "nmi": mi / max(hr, hx) if max(hr, hx) > 0 else 1,
    }[name]


def order(images, name, order="asc", method="chain", bins=256):
    sign = 1 if order == "asc" else -1
    everyone = range(len(images))

    def value(r, x):
        return round(sign * between(name, images[r], images[x], bins), 11)

    entropies = [round(entropy(image, bins), 9) for image in images]
    if name == "entropy":
        return sorted(everyone, key=lambda x: sign * entropies[x])
    if method == "anchor":
        anchor = int(np.argmin(entropies))
        return sorted(everyone, key=lambda x: 0 if x == anchor else value(anchor, x))
    chain = [0]
    while len(chain) < len(images):
        chain.append(
            min((x for x in everyone if x not in chain), key=lambda x: value(chain[-1], x))
        )
    return chain


def pictures(count, shape=(6, 5, 3), seed=0):
    """Noise of varied brightness and contrast, so that every measure tells the images apart."""
    rng = np.random.default_rng(seed)
    each = (count, *[1] * len(shape))
    noise = rng.normal(rng.uniform(60, 190, each), rng.uniform(1, 60, each), (count, *shape))
    return noise.clip(0, 255).astype("uint8")


def awkward_pictures(shape=(6, 5, 3)):
    """With flat, duplicate, mirrored and nearly identical images among them."""
    images = pictures(10, shape)
    images[2], images[7] = 0, 255
    images[4] = images[8] = images[1]
    images[5] = images[3, ::-1]
    images[9] = images[0]
    images[9].flat[0] ^= 1
    return images
