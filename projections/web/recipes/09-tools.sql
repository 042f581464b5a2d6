-- Each tool's use, failures and time
SELECT name, count(*) AS calls, count(*) FILTER (NOT ok) AS failed,
    median(duration_s) AS median_s, max(duration_s) AS longest_s
FROM tool_calls
GROUP BY name
ORDER BY calls DESC
