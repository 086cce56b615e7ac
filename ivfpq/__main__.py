"""`python -m ivfpq`."""

import sys

from ivfpq.cli import main

sys.exit(main())
