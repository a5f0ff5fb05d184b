-- One row per level-2 event. Order by timestamp_ns and position; is_last ends an atomic message.
CREATE OR REPLACE VIEW book_events AS
SELECT
    exchange,
    symbol,
    time_ns // 1000000 AS timestamp_ms,
    make_timestamp(time_ns // 1000) AS time,
    time_ns AS timestamp_ns,
    position,
    nullif(exchange_time_ns, 0) AS exchange_time_ns,
    ['level', 'trade', 'snapshot', 'break'][kind + 1] AS kind,
    CASE kind
        WHEN 0 THEN CASE WHEN side > 0 THEN 'bid' ELSE 'ask' END
        WHEN 1 THEN CASE WHEN side > 0 THEN 'buy' ELSE 'sell' END
    END AS side,
    CASE WHEN events.kind < 2 THEN price END AS price,
    CASE WHEN events.kind < 2 THEN base_quantity(size, events.contract_size, is_inverse, price) END AS quantity,
    CASE WHEN events.kind < 2 AND events.contract_size IS NOT NULL THEN size END AS contracts,
    is_last
FROM stored_book_events AS events
JOIN instruments USING (instrument_id)
WHERE events.kind <= 3;

-- One row per instrument and minute whose book is known at its close. Depth is that of the best 20 levels.
CREATE OR REPLACE VIEW book_1m AS
SELECT
    exchange, symbol, timestamp_ms AS bucket_ts, epoch_ms(timestamp_ms) AS time,
    best_bid, best_ask,
    best_ask - best_bid AS spread,
    20000 * (best_ask - best_bid) / (best_ask + best_bid) AS spread_bps,
    bid_depth, ask_depth, imbalance, is_liq_vacuum, events
FROM stored_book_minutes
JOIN instruments USING (instrument_id)
WHERE bid_depth IS NOT NULL;

-- One row per level of the book as it stood before an event, and one with side 0. No rows where it is unknown.
CREATE OR REPLACE MACRO stored_book_before(id, end_ns, end_position) AS TABLE
WITH this_hour AS NOT MATERIALIZED (
    -- A known book has a checkpoint on every hour, so nothing earlier is needed.
    SELECT time_ns, position, kind, side, price, base_quantity(size, contract_size, is_inverse, price) AS quantity
    FROM stored_book_events
    WHERE instrument_id = id
        AND time_ns BETWEEN end_ns - end_ns % 3600000000000 AND end_ns
        AND (time_ns < end_ns OR position < end_position)
),
last_reset AS (
    SELECT time_ns, position, kind FROM this_hour WHERE kind IN (2, 3, 5) ORDER BY time_ns DESC, position DESC LIMIT 1
),
levels AS (
    SELECT side, price, arg_max(quantity, (events.time_ns::HUGEINT << 40) + events.position) AS quantity
    FROM this_hour AS events, last_reset
    WHERE last_reset.kind <> 3
        AND events.kind NOT IN (1, 4)
        AND events.time_ns >= last_reset.time_ns
        AND (events.time_ns > last_reset.time_ns OR events.position >= last_reset.position)
    GROUP BY side, price
)
SELECT side, price, quantity FROM levels WHERE quantity > 0 OR side = 0;

-- One row per level after all that was received up to and at a UTC time, best first. No rows where it is unknown.
CREATE OR REPLACE MACRO book_at(exchange_name, symbol_name, moment) AS TABLE
SELECT
    CASE WHEN side > 0 THEN 'bid' ELSE 'ask' END AS side,
    row_number() OVER (PARTITION BY book.side ORDER BY -price * book.side) AS level,
    price,
    quantity
FROM stored_book_before(
    (SELECT instrument_id FROM instruments WHERE exchange = exchange_name AND symbol = symbol_name),
    epoch_ns(moment::TIMESTAMP_NS),
    1e18::BIGINT
) AS book
WHERE book.side <> 0
ORDER BY level, book.side DESC;
