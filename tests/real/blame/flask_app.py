"""Rendering a template, which needs an import of flask that works."""

import flask

with flask.Flask("demo").app_context():
    assert flask.render_template_string("{{ 6 * 7 }}") == "42"
