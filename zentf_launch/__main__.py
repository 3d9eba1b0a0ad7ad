"""`python -m zentf_launch` is `zentf-run`."""

import sys

from .cli.run import main

sys.exit(main())
