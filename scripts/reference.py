"""Write docs/reference.md from the docstrings of the public names and of some modules."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deepclo_tf.curricula.registry import families

PAGE = Path(__file__).parents[1] / "docs/reference.md"
SECTIONS = {
    "Training": ["fit", "Course", "Examples", "Stability", "Muon"],
    "Curricula": [family.kind.__name__ for family in families().values()],
    "Writing a curriculum": ["Curriculum", "engine.view.View", "testing.check_curriculum"],
    "Scores and audits": ["score", "Scores", "Teacher", "audit", "Audit"],
    "Deep-CLO": [
        *("Syllabus", "SyllabusFitness", "measure_baseline", "order", "order_patches"),
        *("PatchOrdering", "measures.get"),
    ],
    "Experiments": [
        "finetune",
        "evaluate",
        "report",
        "profile",
        "compare",
        "predict",
        "export",
        "datasets.load",
        "InputError",
    ],
    "Models": [
        *("models.build", "models.features.extractor", "models.features.identity"),
        *("models.fixres.at_resolution", "models.fixres.freeze_for_fixres"),
        *("models.zoo.fine_tuning_optimizer", "models.zoo.fine_tuning_rate"),
    ],
}
# Each rule stands in the docstring of the module that applies it.
RULES = {
    "Image folders": ["datasets.folders.layout"],
    "Pixels": ["datasets.pixels"],
    "Label tables": [
        "datasets.label_tables.columns",
        "datasets.folders.matching",
        "datasets.label_tables.relabelling",
    ],
    "Score tables": ["scores.files"],
    "The format of tables": ["tables"],
    "Arrays": ["datasets.arrays"],
    "Splits": ["datasets.assembly", "datasets.objects", "datasets.other_test_data"],
    "A teacher's scores": ["scores.dynamics"],
    "The audit's method": [f"auditing.{n}" for n in ("procedure", "noise", "pairs", "judging")],
    "Metrics": ["recipes.metrics"],
    "Intervals": ["comparisons.statistics", "recipes.intervals"],
    "Profiles": ["reports.profile.distributions"],
    "Checkpoints": ["models.pretrained"],
    "Your own model": ["models.user_models"],
    "Dry runs": ["runs.estimate"],
    "Several machines": ["runs.cluster"],
    "Recognising saved work": ["recipes.fingerprints"],
    "Stored fields": ["runs.records", "reports.tables", "reports.run.rows", "auditing.review.rows"],
    "The original code's configs": ["cli.original"],
}


def page() -> str:
    parts = [
        "# Reference",
        "This page has the public names, after `import deepclo_tf as clo`, and then the exact\n"
        "[rules](#rules) by which data is read, judged and stored. For commands, see\n"
        "`deepclo --help`. `python scripts/reference.py` writes this page from the docstrings.",
    ]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names:
            thing = pkgutil.resolve_name(f"deepclo_tf.{name}")
            short = name.removeprefix("engine.view.")
            parts.append(f"### {short}")
            if short == name and (call := _call(name, thing)):
                parts.append(f"```text\nclo.{call}\n```")
            parts.append(as_markdown(inspect.getdoc(thing)))
            if members := "\n".join(_members(thing)):
                parts += ["Methods and properties:", members]
    parts.append("## Rules")
    for title, modules in RULES.items():
        parts.append(f"### {title}")
        for module in modules:
            _, rules = pkgutil.resolve_name(f"deepclo_tf.{module}").__doc__.split("\n\n", 1)
            parts.append(rules.strip())
    return "\n\n".join(parts) + "\n"


def _call(name: str, thing: Any) -> str:
    """Return the signature without annotations or private parameters, if it has one of its own."""
    if inspect.isclass(thing) and (issubclass(thing, Exception) or name == "Audit"):
        return ""
    shown = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(thing).parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(shown)}"


def _members(thing: Any) -> Iterator[str]:
    own = vars(thing) if inspect.isclass(thing) else {}
    for name, member in own.items():
        is_code = inspect.isfunction(member) or isinstance(member, property | classmethod)
        is_new = not any(hasattr(base, name) for base in thing.__bases__)
        if is_code and is_new and not name.startswith("_") and member.__doc__:
            call = name if isinstance(member, property) else _call(name, getattr(thing, name))
            text = as_markdown(inspect.cleandoc(member.__doc__)).replace("\n", "\n  ")
            yield re.sub(r"(?m) +$", "", f"- `{call}`: {text}")


def as_markdown(docstring: str) -> str:
    blocks = []
    for block in docstring.split("\n\n"):
        head, _, body = block.partition("\n")
        if block.startswith(">>>"):
            block = f"```pycon\n{block}\n```"
        elif head in ("Args:", "Attributes:"):
            items = re.sub(r"(?m)^ {4}(\w[\w, ]*):", r"- `\1`:", body)
            block = f"{head.replace('Args', 'Arguments')}\n\n" + re.sub(r"(?m)^ {8}", "  ", items)
        elif head in ("Returns:", "Raises:"):
            block = f"{head} {inspect.cleandoc(body)}"
        blocks.append(block)
    return "\n\n".join(blocks)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
