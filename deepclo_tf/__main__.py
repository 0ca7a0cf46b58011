import sys

from deepclo_tf.cli import main

if __name__ == "__main__":
    sys.exit(main())
