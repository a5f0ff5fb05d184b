-- One row per combination that a sweep ran. A run that failed has an error, and no metrics.
CREATE OR REPLACE VIEW sweep_runs AS
SELECT sweep_id, number, params, MAP(metric_names, metric_values) AS metrics, symbols, strategies, error
FROM sweep_rows
JOIN sweeps USING (sweep_id);
