-- The table that everwarm.yaml caches.
create table skus (id bigint primary key, name text not null, price numeric(10, 2) not null);
insert into skus select n, 'Product ' || n, n * 1.25 from generate_series(1, 1000) n;
