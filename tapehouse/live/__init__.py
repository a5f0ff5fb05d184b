"""Websocket feeds, the recorder and paper trading."""
