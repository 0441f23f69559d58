import sys

from pycsgan.cli import main

sys.exit(main())
