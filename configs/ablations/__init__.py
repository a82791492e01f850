"""The rows of Tables 1, 3, 4 and 5 of Zhou, Song and Du (2022)."""
