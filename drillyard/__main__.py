import sys

from drillyard.cli import main

sys.exit(main())
