redis: ${REDIS_URL}
postgres: ${DATABASE_URL}
listen: ${LISTEN:-127.0.0.1:9464}
datasets:
  product:
    key: {id: int}
    query: |
      select p.name, p.price, c.name as category,
             (select count(*) from reviews r where r.product_id = p.id) as reviews
      from products p join categories c on c.id = p.category_id
      where p.id = key.id
    keys: select id from products
    ttl: 1h
    watch: true
    bloom: true
  leaderboard:
    key: {game: int, day: date, page: int}
    rows: many
    query: |
      select player, sum(points) as score from scores
      where game_id = key.game and day = key.day
      group by player order by score desc, player
      limit 3 offset 3 * greatest(key.page - 1, 0)
    ttl: 1h
    watch: true
    min_interval: 1s # however fast the scores come in
  rank:
    key: {game: int, day: date, player: text}
    query: |
      select rank, score from (
        select player, sum(points) as score, rank() over (order by sum(points) desc)
        from scores where game_id = key.game and day = key.day group by player
      ) ranked where player = key.player
    ttl: 1h
    watch: true
    min_interval: 1s
  timeline:
    key: {user_id: int}
    rows: many
    query: |
      select p.title from follows f join posts p using (author_id)
      where f.user_id = key.user_id order by p.id desc limit 3
    ttl: 1h
    watch: true
    max_lag: 2s # a post may take this long to show
