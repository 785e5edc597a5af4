# Set data.root to a folder with one subfolder for each class. Without it, a small demo is generated.
name: folder
