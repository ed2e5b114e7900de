import sys

from idbayes.cli import main

sys.exit(main())
