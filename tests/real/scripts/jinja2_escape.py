from jinja2 import escape

assert escape("<b>") == "&lt;b&gt;"
