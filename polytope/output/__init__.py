"""How results leave the program: as words, as JSON, and as folders of files."""
