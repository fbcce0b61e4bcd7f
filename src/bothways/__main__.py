"""``python -m bothways``."""

from bothways._cli import main

if __name__ == "__main__":
    raise SystemExit(main())
