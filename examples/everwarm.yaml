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
    key: {game: int, day: date}
    query: |
      select s.player, p.name, sum(s.points) as score
      from scores s join players p on p.id = s.player
      where s.game = key.game and s.day = key.day
      group by s.player, p.name
    ranking: {member: player, order: "score desc"}
    watch: true
  timeline:
    key: {user_id: int}
    rows: many
    query: |
      select p.id from follows f join posts p using (author_id)
      where f.user_id = key.user_id order by p.id desc limit 3
    ttl: 1h
    watch: true
  post:
    key: {id: int}
    query: |
      select p.title, (select count(*) from likes l where l.post_id = p.id) as likes
      from posts p where p.id = key.id
    ttl: 1h
    watch: true
