from werkzeug.urls import url_quote

assert url_quote("a b") == "a%20b"
