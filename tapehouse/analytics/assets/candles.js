// Candles over buy and sell volume and CVD, with a run's trades. Zooming in redraws from the finest bars on the page.
"use strict";

const CANDLE_MINUTES = [1, 5, 15, 30, 60, 120, 240, 360, 720, 1440, 2880, 5760, 11520];
const PIXELS_A_TRADE = 10;
const PIXELS_A_CANDLE = 4;

// `bars` holds the columns time, open, high, low, close, volume and buy. CVD runs from the first bar on the page.
function mergeCandles(bars, stepMs, fromMs, toMs) {
  const merged = [];
  let cvd = 0;
  bars.time.forEach((time, row) => {
    const [volume, buy] = [bars.volume[row], bars.buy[row]];
    if (buy != null) cvd += 2 * buy - volume;
    const start = Math.floor(time / stepMs) * stepMs;
    if (start + stepMs < fromMs || start > toMs) return;
    if (merged.at(-1)?.start !== start) {
      merged.push({ start, open: bars.open[row], high: -Infinity, low: Infinity, buy: 0, sell: 0, unsided: 0 });
    }
    const candle = merged.at(-1);
    candle.high = Math.max(candle.high, bars.high[row]);
    candle.low = Math.min(candle.low, bars.low[row]);
    candle.close = bars.close[row];
    candle.cvd = buy == null ? null : cvd;
    if (buy == null) candle.unsided += volume;
    else [candle.buy, candle.sell] = [candle.buy + buy, candle.sell + volume - buy];
  });
  return merged;
}

function candleTraces(candles, stepMs) {
  const values = field => candles.map(candle => candle[field]);
  const x = candles.map(candle => candle.start + stepMs / 2);
  const body = name => ({ line: { color: colour(name), width: 1 }, fillcolor: colour(name) });
  const volume = (name, field, tone) =>
    ({ type: "bar", name, x, y: values(field), yaxis: "y2", marker: { color: colour(tone), opacity: 0.55 }, showlegend: false });
  return [
    {
      type: "candlestick", name: "Price", x, showlegend: false, increasing: body("good"), decreasing: body("bad"),
      open: values("open"), high: values("high"), low: values("low"), close: values("close"), opacity: 0.7,
    },
    volume("Buy volume", "buy", "good"),
    volume("Sell volume", "sell", "bad"),
    volume("Volume without sides", "unsided", "plain"),
    { name: "CVD", x, y: values("cvd"), yaxis: "y3", mode: "lines", showlegend: false, line: { color: colour("accent"), width: 1.5 } },
  ];
}

function tradeTraces(trades) {
  const marks = (name, shown, time, price, symbol, color) => ({
    name, mode: "markers", x: shown.map(trade => trade[time]), y: shown.map(trade => trade[price]),
    marker: { symbol, color, size: (trades.length > 40 ? 10 : 14) * (symbol === "circle" ? 0.55 : 1), line: { color: "#fff", width: 0.5 } },
    customdata: shown.map(trade => [trade.trade_id, trade.pnl]),
    hovertemplate: `${name} at %{y}<br>%{x}<br>Trade %{customdata[0]}, PnL %{customdata[1]}<extra></extra>`,
  });
  const level = (name, price, tone) => ({
    name, mode: "lines", hoverinfo: "y+name", line: { color: colour(tone), width: 1.5, dash: "dot" },
    x: trades.flatMap(trade => [trade.timestamp_ms, trade.exit_ms, null]),
    y: trades.flatMap(trade => [trade[price], trade[price], null]),
  });
  const going = direction => trades.filter(trade => trade.direction === direction);
  return [
    marks("Long", going("long"), "timestamp_ms", "entry_price", "triangle-up", colour("accent")),
    marks("Short", going("short"), "timestamp_ms", "entry_price", "triangle-down", "#e08a1e"),
    marks("Exit", trades, "exit_ms", "exit_price", "circle", colour("ink")),
    ...(trades.some(trade => trade.sl_price != null) ? [level("Stop", "sl_price", "bad")] : []),
    ...(trades.some(trade => trade.tp_price != null) ? [level("Target", "tp_price", "good")] : []),
  ];
}

const tradeColumnsOnPage = () => [...document.querySelectorAll(".grid")].find(grid => grid.data?.isClickable)?.data.columns;

function asTrades(columns) {
  const asTrade = row => Object.fromEntries(columns.map(column => [column.name, columnValue(column, row)]));
  return columns.length ? columns[0].values.map((_, row) => asTrade(row)) : [];
}

// Evenly spread, so that no stretch looks idle. The step is odd, as longs and shorts often take turns.
function sampleOf(trades, room, pickedId) {
  const byResult = [...trades].sort((left, right) => left.pnl - right.pnl);
  const kept = [byResult[0]?.trade_id, byResult.at(-1)?.trade_id, pickedId];
  const step = Math.ceil(trades.length / room) | 1;
  return trades.filter((trade, index) => index % step === 0 || kept.includes(trade.trade_id));
}

widgets.candles = (target, { markets, trades }) => {
  const allTrades = asTrades(trades ?? tradeColumnsOnPage() ?? []);
  const choice = element("select", { ariaLabel: "Instrument", hidden: markets.length < 2 }, ...markets.map(({ name }) => new Option(name)));
  const remark = element("span", { className: "muted" });
  const canvas = element("div", { style: `height: ${target.dataset.height}px` });
  const whole = element("button", { type: "button", className: "push", onclick: () => draw() }, "Whole period");
  target.replaceChildren(element("div", { className: "toolbar" }, choice, remark, whole), canvas);

  function draw(range, pickedId) {
    const { name, bars, minutes } = markets[choice.selectedIndex];
    const [fromMs, toMs] = range ?? [bars.time[0], bars.time.at(-1) + minutes * 60000];
    const least = (toMs - fromMs) / 60000 / (canvas.clientWidth / PIXELS_A_CANDLE);
    const step = CANDLE_MINUTES.find(length => length >= least && length % minutes === 0) ?? Math.max(minutes, CANDLE_MINUTES.at(-1));
    const inView = allTrades.filter(trade => trade.instrument === name && trade.exit_ms >= fromMs && trade.timestamp_ms <= toMs);
    const drawn = sampleOf(inView, canvas.clientWidth / PIXELS_A_TRADE, pickedId);
    const length = step % 1440 ? (step % 60 ? `${step}m` : `${step / 60}h`) : `${step / 1440}d`;
    const omitted = drawn.length < inView.length ? ` ${drawn.length} of ${inView.length} trades, the best and worst among them; zoom in for all.` : "";
    remark.textContent = `${length} candles.${omitted}`;
    const merged = mergeCandles(bars, step * 60000, fromMs, toMs);
    const candles = candleTraces(merged, step * 60000);
    // Among many trades, far stops and targets would flatten the candles.
    const [low, high] = [Math.min(...merged.map(candle => candle.low)), Math.max(...merged.map(candle => candle.high))];
    const prices = drawn.length > 3 && merged.length ? { range: [low - (high - low) / 15, high + (high - low) / 15] } : {};
    const pane = (domain, text) => ({ domain, title: { text }, fixedrange: true });
    return plot(canvas, [...candles, ...(drawn.length ? tradeTraces(drawn) : [])], {
      barmode: "stack",
      bargap: 0.15,
      legend: { traceorder: "normal" },
      xaxis: { type: "date", range: [utc(fromMs), utc(toMs)], rangeslider: { visible: false }, anchor: "y3" },
      yaxis: { ...pane([0.36, 1], "Price"), ...prices },
      yaxis2: pane([0.18, 0.33], "Volume"),
      yaxis3: pane([0, 0.15], "CVD"),
    });
  }

  choice.onchange = () => draw();
  draw().then(() => canvas.on("plotly_relayout", change => {
    if ("xaxis.range[0]" in change) draw([fromUtc(change["xaxis.range[0]"]), fromUtc(change["xaxis.range[1]"])]);
    else if (change["xaxis.autorange"] || change["xaxis.range"]) draw();
  }));
  document.addEventListener("pick", ({ detail: trade }) => {
    const index = markets.findIndex(({ name }) => name === trade.instrument);
    if (index < 0) return;
    choice.selectedIndex = index;
    const margin = Math.max(trade.exit_ms - trade.timestamp_ms, 30 * markets[index].minutes * 60000);
    draw([trade.timestamp_ms - margin, trade.exit_ms + margin], trade.trade_id);
    target.scrollIntoView({ block: "center" });
  });
};
