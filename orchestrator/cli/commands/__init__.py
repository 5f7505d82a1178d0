"""One module for each command. They import the rest only when they run, so that --help is quick."""
