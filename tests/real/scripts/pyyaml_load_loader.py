# Parse a document with the one-argument form of load.
# Reported at https://github.com/yaml/pyyaml.org/issues/15
import yaml

assert yaml.load("depth: 3") == {"depth": 3}
