"""Each command has a module here. It imports the rest of firstbad only when it runs, so that --help is quick."""
