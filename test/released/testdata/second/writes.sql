-- What the application did after the refresher had stopped.
update products set price = 17.50 where id = 1;
update products set name = 'cup' where id = 2;
delete from products where id = 3;
insert into products values (404, 'saucer', 2.00, null);
update categories set name = 'Outdoors' where id = 2;
update stock set sku = 2 where depot = 'west' and sku = 1;
update stock set units = 6 where depot = 'eu/north' and sku = 1;
insert into scores values (1, '2027-01-31', 70);

insert into ratings values (6, 5);
select everwarm_feed_default.announce('product', '6');
select everwarm_feed_default.announce('stock', 'eu/north', '2');
select everwarm_feed_default.announce('motto');

truncate tags;
insert into visits select id, 1 from generate_series(1, 10001) id;

-- The trigger cannot read a column that has another name.
alter table notes rename id to note_id;
update notes set text = 'final';
alter table notes rename note_id to id;
