"""Strategies that no part of tapehouse was tuned to, as files to write into a folder."""

FILES = {
    "busy.sql": "SELECT time, if(close > open, 'long', 'short') AS side FROM bars WHERE minute(time) % 3 = 0",
    "busy.py": """
from tapehouse import Strategy

class Busy(Strategy):
    def on_bar(self, bar):
        if len(self.bars) % 3 == 0:
            (self.go_long if bar.close > bar.open else self.go_short)(stop_pct=0.2, target_pct=0.3)
""",
    "reader.py": """
from tapehouse import Strategy
from tapehouse.trading.orderflow_settings import FEATURE_NAMES

class Reader(Strategy):
    def on_bar(self, bar):
        flow = self.orderflow
        values = [getattr(flow, name) for name in FEATURE_NAMES]
        if flow.vwap_z > 3 and self.regime and values:
            self.go_long(stop_pct=0.5, target_pct=1)
""",
    "reader.sql": """
SELECT time, 'long' AS side, 0.5 AS stop_pct, 1.0 AS target_pct, hash(*COLUMNS(*)) % 10 AS feature_all
FROM bars WHERE vwap_z > 3
""",
}
