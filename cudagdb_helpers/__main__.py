"""`python -m cudagdb_helpers` is `cudafault`."""

from .cli.main import main

raise SystemExit(main())
