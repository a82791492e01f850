"""``python -m udctoolbox.tools``, which is how torchrun starts the command."""

from udctoolbox.tools.cli import main

if __name__ == "__main__":
    main()
