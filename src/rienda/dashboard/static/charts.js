// Draws each element that has `data-chart`, and draws it again when its data or the theme changes.
{
  const DAY = 86400;
  const drawn = new Map();

  // A canvas can't resolve light-dark() by itself.
  function colour(name) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    const found = getComputedStyle(probe).color;
    probe.remove();
    return found;
  }

  const format = (options) => new Intl.NumberFormat("en-US", options).format;
  const compact = format({ notation: "compact", maximumSignificantDigits: 3 });
  const cents = format({ style: "currency", currency: "USD" });
  const crumbs = format({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });
  const units = {
    money: (value) => (value >= 1000 ? `$${compact(value)}` : value && value < 0.1 ? crumbs(value) : cents(value)),
    share: format({ style: "percent", maximumFractionDigits: 1 }),
  };

  function label(at, step) {
    const parts = step < DAY ? { timeStyle: "short", hourCycle: "h23" } : { month: "short", day: "numeric", timeZone: "UTC" };
    return new Date(at * 1000).toLocaleString("en-US", parts);
  }

  function bars({ times, step, series, unit }) {
    const datasets = series.map(([name, data], index) => ({
      label: name,
      data,
      backgroundColor: colour(unit === "share" ? "bad" : `series-${index}`),
      barPercentage: 0.92,
      categoryPercentage: 0.88,
      maxBarThickness: 64,
    }));
    const x = { stacked: true, grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 28 } };
    return { type: "bar", labels: times.map((at) => label(at, step)), datasets, x, mode: "index" };
  }

  function curves({ series, marks, end }) {
    const dataset = ([name, points], paint) => ({
      label: name,
      data: points.map(([x, y]) => ({ x, y })),
      borderColor: paint,
      backgroundColor: paint,
    });
    const datasets = [
      ...marks.map((mark, index) => ({ ...dataset(mark, colour(index ? "series-2" : "text")), pointRadius: 5 })),
      ...series.map((line, index) => ({ ...dataset(line, colour(`series-${index}`)), showLine: true, pointRadius: 0 })),
    ];
    const ticks = { callback: compact, includeBounds: false, maxTicksLimit: 9 };
    return { type: "scatter", datasets, x: { min: 0, max: end, grid: { display: false }, ticks }, mode: "nearest" };
  }

  function configuration(given) {
    const { type, labels, datasets, x, mode } = { bars, curves }[given.kind](given);
    const shown = units[given.unit];
    const tooltip = {
      filter: (item) => item.parsed.y > 0,
      callbacks: {
        title: ([item]) => item && (labels ? item.label : `${compact(item.parsed.x)} tokens a day`),
        label: (item) => ` ${item.dataset.label.slice(0, 60)}: ${shown(item.parsed.y)}`,
      },
    };
    const y = {
      stacked: Boolean(x.stacked),
      min: 0,
      suggestedMax: given.unit === "share" ? 0.05 : undefined,
      border: { display: false },
      grid: { color: colour("line") },
      ticks: { callback: shown, maxTicksLimit: 5 },
    };
    for (const axis of [x, y]) axis.ticks.color = colour("faint");
    const legend = {
      display: datasets.length > 1,
      position: "bottom",
      labels: { color: colour("faint"), boxWidth: 10, boxHeight: 10, useBorderRadius: true, borderRadius: 2 },
    };
    const options = {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode, intersect: false },
      scales: { x, y },
      plugins: { legend, tooltip },
    };
    return { type, data: { labels, datasets }, options };
  }

  function draw(event) {
    Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    for (const [box, { chart }] of drawn) {
      if (box.isConnected) continue;
      chart.destroy();
      drawn.delete(box);
    }
    for (const box of document.querySelectorAll("[data-chart]")) {
      const source = box.dataset.chart;
      const known = drawn.get(box);
      if (known?.source === source && event?.type !== "rienda:theme") continue;
      const made = configuration(JSON.parse(source));
      if (known) {
        // A series that was clicked away stays away.
        const hidden = known.chart.data.datasets.filter((_, index) => !known.chart.isDatasetVisible(index));
        for (const each of made.data.datasets) each.hidden = hidden.some((other) => other.label === each.label);
        Object.assign(known.chart, { data: made.data, options: made.options }).update();
      }
      drawn.set(box, { source, chart: known?.chart ?? new Chart(box.firstElementChild, made) });
    }
  }

  document.addEventListener("rienda:theme", draw);
  document.addEventListener("rienda:refreshed", draw);
  draw();
}
