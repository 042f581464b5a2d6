-- The event that an index has come to, and the log's last.
SELECT seq, hash, epoch(time) FROM events WHERE seq = $1
UNION ALL (SELECT seq, hash, epoch(time) FROM events WHERE seq >= $1 ORDER BY seq DESC LIMIT 1)
ORDER BY seq
