-- Events that bear on which blobs are kept. Of a conversation's many, only the few with images name a blob.
SELECT epoch(time), data FROM events
WHERE seq > ? AND seq <= ? AND list_contains(?, type)
    AND (NOT list_contains(?, type) OR contains(data::VARCHAR, '"images":['))
ORDER BY seq
