"""Files that are no exchange's archive: users' own tables, other tools' files and recorded streams."""
