"""The order-book replay: the simulated exchange fed by level-2 events, with latency and queues."""
