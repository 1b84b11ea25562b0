"""Reading users' files and labelled texts."""
