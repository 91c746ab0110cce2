redis: ${REDIS_URL}
postgres: ${DATABASE_URL}
listen: ${LISTEN:-127.0.0.1:9464}
datasets:
  leaderboard:
    key: {game: int}
    rows: many
    query: |
      select player, sum(points) as score from scores
      where game_id = key.game group by 1 order by 2 desc, 1 limit 3
    ttl: 10s
    watch: true
    min_interval: 1s # however fast the scores come in
