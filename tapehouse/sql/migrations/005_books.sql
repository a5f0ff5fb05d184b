-- One row per level-2 event, ordered by (time_ns, position). warehouse/books/layout.py explains kind and position.
CREATE TABLE stored_book_events (
    instrument_id INTEGER USING COMPRESSION rle,
    time_ns BIGINT,
    position BIGINT USING COMPRESSION bitpacking,
    exchange_time_ns BIGINT,
    kind TINYINT USING COMPRESSION bitpacking,
    side TINYINT USING COMPRESSION bitpacking,
    price DOUBLE,
    -- In the exchange's own unit, as in stored_trades.
    size DOUBLE,
    contract_size DOUBLE USING COMPRESSION rle,
    is_inverse BOOLEAN USING COMPRESSION bitpacking,
    is_last BOOLEAN USING COMPRESSION bitpacking,
    -- At either edge of a recording, the source's sequence id: two recordings that share one are joined.
    link VARCHAR
);

-- One row per instrument and minute that has events or a known book. Figures are as at the minute's close.
CREATE TABLE stored_book_minutes (
    instrument_id INTEGER,
    timestamp_ms BIGINT,
    events BIGINT,
    trades BIGINT,
    was_known BOOLEAN,
    levels INTEGER,
    -- The shortest time that an update took from the exchange's stamp to its receipt.
    delay_ns DOUBLE,
    best_bid DOUBLE,
    best_ask DOUBLE,
    bid_depth DOUBLE,
    ask_depth DOUBLE,
    imbalance DOUBLE,
    is_liq_vacuum BOOLEAN
);
