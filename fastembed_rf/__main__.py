"""`python -m fastembed_rf` is the `fastembed-rf` command."""

from fastembed_rf.cli import main

raise SystemExit(main())
