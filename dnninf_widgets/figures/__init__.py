"""Results as plotly figures, pictures and HTML. Nothing here needs a widget, and nothing here tests anything."""
