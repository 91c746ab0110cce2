redis: ${REDIS_URL}
postgres: ${DATABASE_URL}
listen: off
x-watched: &watched {ttl: 1d, null_ttl: 1d, watch: true}
datasets:
  product:
    <<: *watched
    key: {id: int}
    query: |
      select p.name, c.name as category, (select stars from ratings where product_id = p.id) as stars
      from products p left join categories c on c.id = p.category_id where p.id = key.id
    unwatched: [ratings]
  price:
    <<: *watched
    key: {id: int}
    query: select price from products where id = key.id
  stock:
    <<: *watched
    key: {depot: text, sku: int}
    rows: many
    query: select units from stock where depot = key.depot and sku = key.sku
  board:
    <<: *watched
    key: {game: int, day: date, region: text}
    query: |
      select (select name from games where id = key.game) as game,
             (select theme from days where day = key.day) as theme,
             (select title from regions where name = key.region) as region,
             (select max(points) from scores where game_id = key.game and day = key.day) as best
      where key.game < 404
  motto:
    <<: *watched
    query: select text from mottos
  banner:
    <<: *watched
    query: select text from banners
  tag:
    <<: *watched
    key: {id: int}
    query: select name from tags where id = key.id
  visit:
    <<: *watched
    key: {id: int}
    query: select total from visits where id = key.id
  note:
    <<: *watched
    key: {id: int}
    query: select text from notes where id = key.id
