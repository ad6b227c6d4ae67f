"""Records and pure rules that the other packages share. Nothing here accesses a file or a database."""
