"""The dashboard. Its page is `static/`, which is served as it is written, and asks `app.py` for each of its panels."""
