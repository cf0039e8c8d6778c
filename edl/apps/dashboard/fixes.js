// Our fixes to labml-app's page. This runs after the page's bundle has loaded, and before anything is drawn.
"use strict";
(() => {
  // The cookie has the token now, so keep it out of the address bar, the history and copied links.
  history.replaceState(null, "", location.pathname + location.hash);

  const paths = Object.values(bundle.modules).flatMap(([, imports]) => Object.entries(imports));
  // Finds a module of the bundle by a name that it exports, or by a predicate on its exports.
  const findModule = (name) =>
    paths.map(([, number]) => bundle.load(number)).find((exported) => typeof name === "string" ? exported[name] : name(exported));
  const { SCREEN, ROUTER } = findModule("SCREEN");
  const network = findModule("NetworkError").default;
  const element = (tag, className, textContent) => Object.assign(document.createElement(tag), { className, textContent });
  const classWithMethod = (method) => findModule((exported) => exported.default?.prototype?.[method]).default;

  // Replaces a method with `replacement(original, ...arguments)`.
  function patch(owner, method, replacement) {
    const original = owner[method];
    owner[method] = function (...given) {
      return replacement.call(this, original.bind(this), ...given);
    };
  }

  // Calls `callback` after each call of a method.
  function after(owner, method, callback) {
    patch(owner, method, function (original, ...given) {
      const result = original(...given);
      callback.call(this, ...given);
      return result;
    });
  }

  // Line colours. Right answers and this run are cold; wrong answers and the compared run are warm.
  // Training curves are lighter and dashed.
  const COLOURS = {
    light: { cold: ["#14459b", "#0f9d95"], warm: ["#c8221a", "#d98a00"], spare: ["#8e44ad", "#3d8b1f", "#7a4a21", "#e0559f", "#555", "#7f8c00"] },
    dark: { cold: ["#5b9dff", "#5fe3d0"], warm: ["#ff6b61", "#ffc94d"], spare: ["#c792ea", "#8bd45f", "#c9a27e", "#ff9ad0", "#ccc", "#d4e157"] },
  };
  const trainingColours = new Set();

  function colour(chart, { series, baseSeries, basePlotIdx }, selection) {
    const palette = COLOURS[document.body.classList.contains("dark") ? "dark" : "light"];
    const names = [...chart.uniqueItems.keys()];
    const taken = new Set();
    const coloursOf = (lines, chosen, isBase) => {
      const colours = names.map(() => "#7f8c8d");
      for (const { name } of (lines ?? []).filter((_, place) => chosen[place] === 1)) {
        const isTraining = name.endsWith(".train");
        const usual = palette[isBase || name.includes(".fail.") ? "warm" : "cold"][+isTraining];
        const free = [usual, ...palette.spare].find((each) => !taken.has(each)) ?? d3.hcl(taken.size * 47, 60, 55).formatHex();
        taken.add((colours[names.indexOf(name)] = free));
        trainingColours[isTraining ? "add" : "delete"](free);
      }
      return colours;
    };
    chart.chartColors.colors = coloursOf(series, selection, false);
    chart.chartColors.secondColors = coloursOf(baseSeries, basePlotIdx, true);
  }

  for (const [name, selection] of [["LineChart", "plotIndex"], ["SparkLines", "plotIdx"]]) {
    findModule(name)[name] = class extends findModule(name)[name] {
      constructor(options) {
        super(options);
        colour(this, options, options[selection]);
      }
    };
  }
  // A curve's first few points would flatten all the rest, so drop those that lie outside the rest's range.
  patch(findModule("LineChart").LineChart.prototype, "changeScale", function (original) {
    const settled = ({ name, trimmedSeries: points }) => {
      const [low, high] = d3.extent(points.slice(points.length / 20), ({ value }) => value);
      return { name, trimmedSeries: points.slice(points.findIndex(({ value }) => low <= value && value <= high)) };
    };
    [this.currentSeries, this.baseSeries] = [this.currentSeries.map(settled), this.baseSeries.map(settled)];
    original();
  });
  after(findModule("LineChart").LineChart.prototype, "render", function () {
    for (const line of this.svgElem.querySelectorAll("path.smoothed-line")) {
      const isTraining = trainingColours.has(line.getAttribute("stroke"));
      line.setAttribute("stroke-dasharray", isTraining ? "5 3" : "");
      line.style.strokeWidth = isTraining ? 1.75 : 3;
    }
    for (const line of this.svgElem.querySelectorAll("path.line-fill, path.unsmoothed-line")) {
      if (line.matches(".line-fill") || line.getAttribute("d") === line.previousSibling.getAttribute("d")) line.remove();
    }
  });
  // labml-app leaves outlying values out of an axis, and then draws them outside the chart. Include them.
  findModule("getExtent").getExtent = (lines, valueOf, fromZero, skipZero) => {
    const [low = +!!skipZero, high = low] = d3.extent(lines.flat().map(valueOf).filter((value) => value > 0 || !skipZero));
    return [!skipZero && low > 0 && (fromZero || low < high / 10) ? 0 : low, high];
  };
  // A zero has no place on a log axis, and would erase its whole curve. Draw it at the bottom.
  patch(findModule("getLogScale"), "getLogScale", (original, ...given) => original(...given).clamp(true));

  const titleOf = ({ customMetric, series, preferenceData }) => {
    const shown = series.filter((_, place) => preferenceData.series_preferences[place] === 1);
    return customMetric?.name ?? (shown.every(({ name }) => name.startsWith("accuracy.")) ? "Accuracy" : "Chosen series");
  };
  after(findModule("MetricsCard").MetricsCard.prototype, "renderDetails", function () {
    this.titleContainer.textContent = titleOf(this);
  });

  // A chart's series are chosen by position, so the series and the selection must both be fetched afresh.
  for (const name of ["AnalysisDataCache", "AnalysisPreferenceCache", "ComparisonAnalysisPreferenceCache", "CustomMetricCache"]) {
    patch(findModule(name)[name].prototype, "get", (original) => original(true));
  }

  // Keeps a chart refreshing while it has unsaved changes.
  function keepLive(view) {
    const cacheOf = (uuid) => findModule((exported) => exported.default?.getAnalysis && exported.default.preferences && new exported.default.preferences("").url === "metrics").default.getAnalysis(uuid);
    const renew = async (uuid, lines, selection) => {
      const { series } = await cacheOf(uuid).get(true);
      const shown = view[lines].filter((_, place) => view[selection][place] === 1).map(({ name }) => name);
      // As in charts.py, a training curve brings the validation curve that the first epoch's end adds.
      if (!view[lines].some(({ name }) => name.endsWith(".valid"))) shown.push(...shown.map((name) => name.replace(/\.train$/, ".valid")));
      [view[lines], view[selection]] = [series, series.map(({ name }) => (shown.includes(name) ? 1 : -1))];
    };
    view.refresh.pause = () => {};
    view.refresh._refresh = async () => {
      try {
        await view.runHeaderCard.refresh();
        await view.loader.load(true);
        if (view.isUnsaved) await renew(view.uuid, "series", "plotIdx");
        if (view.isUnsaved && view.baseUuid) await renew(view.baseUuid, "baseSeries", "basePlotIdx");
        if (!view.missingBaseExperiment) view.content.renderCharts();
        if (view.isUnsaved && view.baseUuid) await view.preferenceCache.get(); // for `isBaseRunning`
        if (!view.runHeaderCard.status.isRunning && !(view.baseUuid && isBaseRunning)) view.refresh.stop();
      } catch {} // `renewHold` shows a notice if the server has stopped
    };
  }

  // The comparison view opens on the latest other run, and labels each line with its run's name.
  let [runNames, isBaseRunning] = [[], false];
  patch(network, "getPreferences", async (original, ...given) => {
    const preferences = await original(...given);
    runNames = preferences.run_names ?? runNames;
    isBaseRunning = preferences.is_base_running ?? isBaseRunning;
    return preferences;
  });
  patch(findModule("SparkLine").SparkLine.prototype, "render", function (original, $) {
    if (!this.isComparison) return original($);
    [this.name, this.isComparison] = [`${runNames[+this.isBase]}: ${this.name}`, false];
    original($);
    this.primaryElem.parentNode.previousSibling.remove(); // remove the sparkline to make room for the name
  });

  function fixComparison(view) {
    const compareWith = async (run) => {
      await network.updatePreferences("compare", view.uuid, { base_experiment: run.run_uuid });
      view.preferenceCache.invalidate_cache();
    };
    let isOpening = true;
    patch(view.loader, "_load", async (original, force) => {
      if (isOpening) {
        view.preferenceCache.invalidate_cache();
        const other = (await network.getRuns(null, "default")).runs.find((run) => run.run_uuid !== view.uuid);
        if (other && !(await view.preferenceCache.get()).base_experiment) await compareWith(other);
        isOpening = false;
      }
      await original(force);
    });
    after(view, "renderContent", () => isBaseRunning && view.refresh.start());
    view.editButton.onButtonClick = () => {
      const cover = (isOn) => view.runPickerElem.classList.toggle("fullscreen-cover", isOn);
      const picker = new (findModule("RunsPickerView").RunsPickerView)({
        title: "Compare with",
        excludedRuns: new Set([view.uuid]),
        onPicked: (run) => compareWith(run).then(() => location.reload()),
        onCancel: () => (cover(false), view.runPickerElem.replaceChildren()),
      });
      cover(true);
      view.runPickerElem.replaceChildren(picker.render());
    };
    after(view.editButton, "render", () => view.editButton.elem.append(" Choose a run"));
  }
  const { experimentAnalyses } = findModule("experimentAnalyses"); // runs send no console output, so drop the cards for it
  experimentAnalyses.splice(0, Infinity, ...experimentAnalyses.filter(({ route }) => route === "configs"));

  function fixDetails(view) {
    const EMPTY = ["Rank", "World Size", "Tags", "Start Step", "Remote Repo", "Commit", "Commit Message"];
    after(view, "renderFields", () => {
      const { size, size_checkpoints, size_tensorboard } = view.run;
      const sizes = { Size: size, "Checkpoints Size": size_checkpoints, "TensorBoard Size": size_tensorboard };
      for (const key of view.fieldContainer.querySelectorAll(".item-key")) {
        const bytes = sizes[key.textContent];
        if (bytes) key.nextSibling.textContent = d3.format(".3s")(bytes).replace(/(?<=\d)(?=\D?$)/, " ") + "B";
        else if (key.textContent in sizes || EMPTY.includes(key.textContent)) key.parentNode.remove();
      }
    });
    patch(view, "updateRun", (original) => {
      before = { ...view.run };
      Object.assign(view.run, { comment: view.commentField.getInput(), note: view.noteField.getInput() }); // even if empty
      return original();
    });
  }

  // Typed text survives a redraw. Only edited fields are saved, since another tab may have changed the others.
  const FIELDS = { "Run Name": "name", Name: "name", Comment: "comment", Note: "note", Description: "description" };
  let [typed, before] = [{}, {}];
  after(classWithMethod("updateInput").prototype, "render", function () {
    const key = FIELDS[this.name];
    if (!key || !this.isEditable) return;
    this.updateInput(typed[key] ?? this.value ?? ""); // with its line breaks
    if (key in typed) this.onChange(typed[key]);
    this.inputElem.addEventListener("input", () => (typed[key] = this.getInput()));
  });
  for (const method of ["updateRunData", "updateCustomMetric"]) {
    patch(network, method, async (original, uuid, data) => {
      const changes = Object.entries(data).filter(([key]) => key in typed || !Object.values(FIELDS).includes(key));
      const answer = await original(uuid, { ...Object.fromEntries(changes), before: { comment: before.comment, note: before.note } });
      typed = {};
      if (method === "updateRunData") {
        const run = findModule("RunCache").default.getRun(uuid);
        run.invalidate_cache(); // even a forced fetch is skipped within a second of the last
        await run.get();
      }
      return answer;
    });
  }

  // labml-app's smoothing decays per step, but our steps count images. Make it decay per point.
  for (const name of ["TwoSidedExponentialAverage", "ExponentialMovingAverage"]) {
    patch(findModule(name)[name].prototype, "smooth", function (original) {
      const given = this.indicators.map(({ series }) => series);
      for (const line of this.indicators) line.series = line.series.map((point, step) => ({ ...point, step }));
      original();
      this.indicators.forEach((line, place) => line.series.forEach((point, at) => (point.step = given[place][at].step)));
    });
  }

  // Store the theme in the browser.
  patch(network, "getUser", async (original) => {
    const answer = await original();
    answer.user.theme = localStorage.getItem("theme") ?? "light";
    return answer;
  });
  function fixSettings(view) {
    view.onThemeUpdate = () => {
      localStorage.setItem("theme", (view.user.theme = view.radioDark.checked ? "dark" : "light"));
      SCREEN.updateTheme();
    };
    after(view, "updateRadio", () => view.settingsContainer.querySelectorAll("img, li:not(:last-child)").forEach((each) => each.remove()));
  }

  // Hide the menu items that do not apply: there are no accounts, and no computers are monitored.
  patch(findModule("NavButton").NavButton.prototype, "render", function (original, $) {
    if (!["Computers", "Documentation", "Sign out"].includes(this.text)) original($);
  });
  classWithMethod("renderCode").prototype.render = ($) =>
    $("div.text-center.mt-4", ($) => {
      $("h5", "No runs here");
      $("p", "Watch a new one, or add those that you have:");
      $("pre", `python experiment.py --dashboard${port ? ` dashboard_port=${port}` : ""}\n${command} RUN`);
    });
  findModule("SearchView").SearchView = class extends findModule("SearchView").SearchView {
    constructor({ onSearch }) {
      super({ onSearch: (text) => onSearch(text.replace(/[^\w\s]/g, (sign) => (sign < "\x7f" ? `\\${sign}` : sign))) });
    }
  };

  // Refresh the list of runs even when it is empty, without blocking Select or clearing the selection.
  function fixRunList(view) {
    after(view, "updateButtons", () => {
      if (!view.isEditMode) view.refresh.start();
      if (view.folder === "all") view.editButton.hide(true); // labml-app has no action for this list
    });
    // A search draws the list anew. What is selected is then what is both listed and marked.
    patch(view, "renderList", async (original) => {
      await original();
      const chosen = new Set([...view.selectedRunsSet].map((run) => run.run_uuid));
      view.selectedRunsSet = new Set(view.currentRunsList.filter((run) => chosen.has(run.run_uuid)));
      view.currentRunsList.forEach((run, place) => view.runsListContainer.children[place].classList.toggle("selected", chosen.has(run.run_uuid)));
      view.deleteButton.disabled = view.archiveButton.disabled = !view.selectedRunsSet.size;
    });
    view.refresh._refresh = async () => {
      try {
        await view.loader.load(true);
        if (!view.isEditMode) await view.renderList();
      } catch {} // `renewHold` shows a notice if the server has stopped
    };
  }

  function fixCards(view) {
    patch(view, "renderCards", (original) => {
      view.cards = [];
      original();
      view.cardContainer.lastChild.before(view.cards[1].elem); // the comparison
    });
    // A finished run's page does not refresh, but the run that it is compared with may go on.
    const timer = setInterval(() => isBaseRunning && !view.status?.isRunning && view.cards?.[1]?.refresh().catch(() => {}), 3000);
    after(view, "destroy", () => clearInterval(timer));
  }

  // A star is saved at once. A run's options never change, so a refresh need not draw them again over it.
  function fixStars(view) {
    after(view, "onTap", () => view.onSave());
    after(view.save, "render", () => view.save.elem.remove());
    view.refresh._refresh = async () => {
      await view.runHeaderCard.refresh().catch(() => {});
      if (!view.runHeaderCard.status.isRunning) view.refresh.stop();
    };
  }

  patch(SCREEN, "setView", (original, view) => {
    if (view.sessionListCache) return ROUTER.navigate("/runs", { replace: true });
    if (view.renderProcess) view.renderProcess = () => view.processContainer.remove();
    if (view.renderProcess) fixCards(view);
    if (view.onPreferenceChange) keepLive(view);
    if (view.onDetailChange) after(view, "renderDetails", () => (view.elem.querySelector("h2").textContent = titleOf(view)));
    if (view.updateBaseRun) fixComparison(view);
    if (view.updateRun) fixDetails(view);
    if (view.onThemeUpdate) fixSettings(view);
    if (view.archiveButton) fixRunList(view);
    if (view.onTap) fixStars(view);
    let drawing = Promise.resolve(); // one at a time, or dragging the window's edge would draw all twice
    if (view._render) patch(view, "_render", (draw) => (drawing = drawing.then(draw, draw)));
    typed = {};
    original(view);
  });

  // Give buttons accessible names and keyboard control.
  const BUTTONS = { save: "Save", trash: "Delete", edit: "Select", archive: "Archive", upload: "Restore", plus: "Add a chart", sync: "Refresh", times: "Cancel", bars: "Menu", share: "Copy the link" };
  new MutationObserver(() => {
    for (const button of document.querySelectorAll("nav.nav-link:not([role]), nav.burger:not([role]), .labml-card-action:not([role])")) {
      const icon = Object.keys(BUTTONS).find((name) => button.querySelector(`:scope > [class*=fa-${name}]`));
      Object.assign(button, { role: "button", tabIndex: 0 }, icon && !button.textContent.trim() && { title: BUTTONS[icon], ariaLabel: BUTTONS[icon] });
      button.addEventListener("keydown", ({ key }) => key === "Enter" && button.click());
    }
  }).observe(document.documentElement, { childList: true, subtree: true });

  // An open page keeps a run's dashboard alive. If the server stops anyway, keep what is drawn and show a notice.
  const holder = Math.random().toString(36).slice(2);
  const notice = element("div", "alert alert-warning fixed-bottom m-2 text-center");
  let [command, port] = ["edl dashboard", null];
  const hold = (seconds) => fetch(`/edl/hold?holder=${holder}&seconds=${seconds}`, { keepalive: true });
  async function renewHold() {
    try {
      const answer = await hold(90); // a hidden tab's timers run only once a minute
      if (answer.status === 401) {
        notice.textContent = "The dashboard has been started again, with a new token. Open the link that it printed.";
        return document.documentElement.append(notice);
      }
      ({ command } = await answer.json());
      port = command.match(/\d+$/);
      notice.remove();
    } catch {
      notice.textContent = `The dashboard has stopped, so this page is no longer updated. Start it with: ${command}`;
      document.documentElement.append(notice);
    }
  }
  const firstHold = renewHold();
  setInterval(renewHold, 3000);
  addEventListener("pagehide", () => hold(5));
  patch(findModule("DataLoader").DataLoader.prototype, "load", async function (original, force) {
    const wasLoaded = this.loaded;
    try {
      await firstHold;
      await original(force);
    } catch (error) {
      if (wasLoaded && error === "Network Failure") {
        this.errorMessage.remove();
        this.loaded = true;
      }
      throw error;
    }
  });
})();
