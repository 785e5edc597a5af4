"""Where images come from: folders, tables, named data sets, splits and Python objects."""
