-- What `refresher feed sql` printed.
do $code_$
declare
	unwanted regprocedure;
begin
perform pg_advisory_xact_lock(hashtext('"everwarm_feed_default"'));
if to_regnamespace('"everwarm_feed_default"') is not null
	and obj_description(to_regnamespace('"everwarm_feed_default"'), 'pg_namespace') is distinct from 'everwarm change feed, format 1' then
	raise 'schema % exists and does not hold "%"', '"everwarm_feed_default"', 'everwarm change feed, format 1';
end if;

if to_regnamespace('"everwarm_feed_default"') is null then
create schema "everwarm_feed_default";
comment on schema "everwarm_feed_default" is 'everwarm change feed, format 1';

-- key holds the text of each part, or is NULL if every key has changed.
create table "everwarm_feed_default".outbox (
	xid bigint not null default pg_current_xact_id()::text::bigint,
	id bigint generated always as identity (cache 100),
	dataset text collate "C" not null,
	key text[],
	primary key (dataset, xid, id)
);

create table "everwarm_feed_default".datasets (name text primary key, owner text, claimed timestamptz, takeovers bigint not null default 0);

-- parts holds the parts of the first key, then those of the second, and so on.
create function "everwarm_feed_default".announce(target text, width int, keys int, parts text[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $announce$
begin
	if not exists (select from "everwarm_feed_default".datasets where name = target) then
		raise undefined_object using message = 'the outbox does not know the dataset';
	end if;
	insert into "everwarm_feed_default".outbox (dataset, key)
	select target, array_agg(part order by n) from unnest(parts) with ordinality as u(part, n) group by (n - 1) / width
	union all select target, '{}' where width = 0 and keys > 0;
end
$announce$;
end if;

-- Dataset "sku"
for unwanted in select oid from pg_proc
	where pronamespace = to_regnamespace('"everwarm_feed_default"') and starts_with(proname, 'watch_bc7b047a69451657_') and proname <> all ('{watch_bc7b047a69451657_ecc4d09a55409a53}')
loop
	execute format('drop function %s cascade', unwanted);
end loop;
insert into "everwarm_feed_default".datasets (name) values ('sku') on conflict do nothing;
if not exists (select string_agg(oid || '.' || xmin, ' ' order by oid) filter (where tgparentid = 0) from pg_trigger
	where tgfoid = to_regprocedure('"everwarm_feed_default".watch_bc7b047a69451657_ecc4d09a55409a53()')
	having count(*) filter (where tgrelid = to_regclass('public.skus')) = 4 and bool_and(tgenabled in ('O', 'A'))) then
drop function if exists "everwarm_feed_default".watch_bc7b047a69451657_ecc4d09a55409a53() cascade;
create function "everwarm_feed_default".watch_bc7b047a69451657_ecc4d09a55409a53() returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp set datestyle = 'ISO' set timezone = 'UTC' set jit = off as $code$
begin
	if tg_op = 'TRUNCATE'
		or not exists (select from pg_attribute where attrelid = tg_relid and attname = 'id') then
		insert into "everwarm_feed_default".outbox (dataset, key) values ('sku', null);
	elsif tg_op = 'INSERT' then
		insert into "everwarm_feed_default".outbox (dataset, key) select distinct 'sku'::text, array[r."id"::text]::text[] collate "C" from new_rows as r where 0 + octet_length(r."id"::text) <= 1024;
	elsif tg_op = 'DELETE' then
		insert into "everwarm_feed_default".outbox (dataset, key) select distinct 'sku'::text, array[r."id"::text]::text[] collate "C" from old_rows as r where 0 + octet_length(r."id"::text) <= 1024;
	else
		insert into "everwarm_feed_default".outbox (dataset, key) select 'sku'::text, array[r."id"::text]::text[] collate "C" from new_rows as r where 0 + octet_length(r."id"::text) <= 1024
		union select 'sku'::text, array[r."id"::text]::text[] collate "C" from old_rows as r where 0 + octet_length(r."id"::text) <= 1024;
	end if;
	return null;
end
$code$;
create trigger everwarm_124195bb344f5d5b_insert after insert on public.skus
	referencing new table as new_rows for each statement execute function "everwarm_feed_default".watch_bc7b047a69451657_ecc4d09a55409a53();
create trigger everwarm_124195bb344f5d5b_update after update on public.skus
	referencing old table as old_rows new table as new_rows for each statement execute function "everwarm_feed_default".watch_bc7b047a69451657_ecc4d09a55409a53();
create trigger everwarm_124195bb344f5d5b_delete after delete on public.skus
	referencing old table as old_rows for each statement execute function "everwarm_feed_default".watch_bc7b047a69451657_ecc4d09a55409a53();
create trigger everwarm_124195bb344f5d5b_truncate after truncate on public.skus
	for each statement execute function "everwarm_feed_default".watch_bc7b047a69451657_ecc4d09a55409a53();
end if;

-- Dataset "stock"
for unwanted in select oid from pg_proc
	where pronamespace = to_regnamespace('"everwarm_feed_default"') and starts_with(proname, 'watch_08c4242b5f585628_') and proname <> all ('{watch_08c4242b5f585628_66a187a3689aab4b}')
loop
	execute format('drop function %s cascade', unwanted);
end loop;
insert into "everwarm_feed_default".datasets (name) values ('stock') on conflict do nothing;
if not exists (select string_agg(oid || '.' || xmin, ' ' order by oid) filter (where tgparentid = 0) from pg_trigger
	where tgfoid = to_regprocedure('"everwarm_feed_default".watch_08c4242b5f585628_66a187a3689aab4b()')
	having count(*) filter (where tgrelid = to_regclass('public.stock')) = 4 and bool_and(tgenabled in ('O', 'A'))) then
drop function if exists "everwarm_feed_default".watch_08c4242b5f585628_66a187a3689aab4b() cascade;
create function "everwarm_feed_default".watch_08c4242b5f585628_66a187a3689aab4b() returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp set datestyle = 'ISO' set timezone = 'UTC' set jit = off as $code$
begin
	if tg_op = 'TRUNCATE'
		or not exists (select from pg_attribute where attrelid = tg_relid and attname = 'depot' and atttypid = to_regtype('pg_catalog.text'))
		or not exists (select from pg_attribute where attrelid = tg_relid and attname = 'sku' and atttypid = to_regtype('pg_catalog.int8')) then
		insert into "everwarm_feed_default".outbox (dataset, key) values ('stock', null);
	elsif tg_op = 'INSERT' then
		insert into "everwarm_feed_default".outbox (dataset, key) select distinct 'stock'::text, array[new."depot"::text, new."sku"::text]::text[] collate "C" where 0 + octet_length(new."depot"::text) + octet_length(new."sku"::text) <= 1024;
	elsif tg_op = 'DELETE' then
		insert into "everwarm_feed_default".outbox (dataset, key) select distinct 'stock'::text, array[old."depot"::text, old."sku"::text]::text[] collate "C" where 0 + octet_length(old."depot"::text) + octet_length(old."sku"::text) <= 1024;
	else
		insert into "everwarm_feed_default".outbox (dataset, key) select 'stock'::text, array[new."depot"::text, new."sku"::text]::text[] collate "C" where 0 + octet_length(new."depot"::text) + octet_length(new."sku"::text) <= 1024
		union select 'stock'::text, array[old."depot"::text, old."sku"::text]::text[] collate "C" where 0 + octet_length(old."depot"::text) + octet_length(old."sku"::text) <= 1024;
	end if;
	return null;
end
$code$;
create trigger everwarm_925918baada88272_insert after insert on public.stock
	for each row execute function "everwarm_feed_default".watch_08c4242b5f585628_66a187a3689aab4b();
create trigger everwarm_925918baada88272_update after update on public.stock
	for each row execute function "everwarm_feed_default".watch_08c4242b5f585628_66a187a3689aab4b();
create trigger everwarm_925918baada88272_delete after delete on public.stock
	for each row execute function "everwarm_feed_default".watch_08c4242b5f585628_66a187a3689aab4b();
create trigger everwarm_925918baada88272_truncate after truncate on public.stock
	for each statement execute function "everwarm_feed_default".watch_08c4242b5f585628_66a187a3689aab4b();
end if;

-- Dataset "banner"
for unwanted in select oid from pg_proc
	where pronamespace = to_regnamespace('"everwarm_feed_default"') and starts_with(proname, 'watch_8c7ed2d9be59e21c_') and proname <> all ('{watch_8c7ed2d9be59e21c_53fc2e625b3fef7b}')
loop
	execute format('drop function %s cascade', unwanted);
end loop;
insert into "everwarm_feed_default".datasets (name) values ('banner') on conflict do nothing;
if not exists (select string_agg(oid || '.' || xmin, ' ' order by oid) filter (where tgparentid = 0) from pg_trigger
	where tgfoid = to_regprocedure('"everwarm_feed_default".watch_8c7ed2d9be59e21c_53fc2e625b3fef7b()')
	having count(*) filter (where tgrelid = to_regclass('public.banners')) = 4 and bool_and(tgenabled in ('O', 'A'))) then
drop function if exists "everwarm_feed_default".watch_8c7ed2d9be59e21c_53fc2e625b3fef7b() cascade;
create function "everwarm_feed_default".watch_8c7ed2d9be59e21c_53fc2e625b3fef7b() returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp set datestyle = 'ISO' set timezone = 'UTC' set jit = off as $code$
begin
	if tg_op = 'TRUNCATE' then
		insert into "everwarm_feed_default".outbox (dataset, key) values ('banner', null);
	elsif tg_op = 'INSERT' then
		insert into "everwarm_feed_default".outbox (dataset, key) select distinct 'banner'::text, array[]::text[] collate "C" from new_rows as r where 0 <= 1024;
	elsif tg_op = 'DELETE' then
		insert into "everwarm_feed_default".outbox (dataset, key) select distinct 'banner'::text, array[]::text[] collate "C" from old_rows as r where 0 <= 1024;
	else
		insert into "everwarm_feed_default".outbox (dataset, key) select 'banner'::text, array[]::text[] collate "C" from new_rows as r where 0 <= 1024
		union select 'banner'::text, array[]::text[] collate "C" from old_rows as r where 0 <= 1024;
	end if;
	return null;
end
$code$;
create trigger everwarm_ffe3a2bfb6b7fddb_insert after insert on public.banners
	referencing new table as new_rows for each statement execute function "everwarm_feed_default".watch_8c7ed2d9be59e21c_53fc2e625b3fef7b();
create trigger everwarm_ffe3a2bfb6b7fddb_update after update on public.banners
	referencing old table as old_rows new table as new_rows for each statement execute function "everwarm_feed_default".watch_8c7ed2d9be59e21c_53fc2e625b3fef7b();
create trigger everwarm_ffe3a2bfb6b7fddb_delete after delete on public.banners
	referencing old table as old_rows for each statement execute function "everwarm_feed_default".watch_8c7ed2d9be59e21c_53fc2e625b3fef7b();
create trigger everwarm_ffe3a2bfb6b7fddb_truncate after truncate on public.banners
	for each statement execute function "everwarm_feed_default".watch_8c7ed2d9be59e21c_53fc2e625b3fef7b();
end if;

-- Dataset "member"
for unwanted in select oid from pg_proc
	where pronamespace = to_regnamespace('"everwarm_feed_default"') and starts_with(proname, 'watch_e31ab643c44f7a0e_') and proname <> all ('{}')
loop
	execute format('drop function %s cascade', unwanted);
end loop;
delete from "everwarm_feed_default".datasets where name = 'member';
delete from "everwarm_feed_default".outbox where dataset = 'member';
end
$code_$;

-- What the schema held after a refresher had stopped and the application had gone on writing.
-- Transaction ids and times are left to the server that loads this.
update everwarm_feed_default.datasets set owner = 'WG2G6ROJITJXIKL3', claimed = now(), takeovers = 0 where name = 'banner';
update everwarm_feed_default.datasets set owner = 'WG2G6ROJITJXIKL3', claimed = now(), takeovers = 0 where name = 'sku';
update everwarm_feed_default.datasets set owner = 'WG2G6ROJITJXIKL3', claimed = now(), takeovers = 0 where name = 'stock';
insert into everwarm_feed_default.outbox (dataset, key) values ('sku', '{1}');
insert into everwarm_feed_default.outbox (dataset, key) values ('sku', '{2}');
insert into everwarm_feed_default.outbox (dataset, key) values ('sku', '{404}');
insert into everwarm_feed_default.outbox (dataset, key) values ('stock', '{eu/north,1}');
insert into everwarm_feed_default.outbox (dataset, key) values ('banner', NULL);
