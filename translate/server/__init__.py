"""An HTTP server in LibreTranslate's wire format. It needs the `serve` extra."""
