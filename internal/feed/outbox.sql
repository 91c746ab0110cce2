create schema {schema};
comment on schema {schema} is {format};

-- key holds the text of each part, or is NULL if every key has changed.
create table {schema}.outbox (
	xid bigint not null default pg_current_xact_id()::text::bigint,
	id bigint generated always as identity (cache 100),
	dataset text collate "C" not null,
	key text[],
	primary key (dataset, xid, id)
);

create table {schema}.datasets (name text primary key, owner text, claimed timestamptz, takeovers bigint not null default 0);

-- parts holds the parts of the first key, then those of the second, and so on.
create function {schema}.announce(target text, width int, keys int, parts text[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $announce$
begin
	if not exists (select from {schema}.datasets where name = target) then
		raise undefined_object using message = 'the outbox does not know the dataset';
	end if;
	insert into {schema}.outbox (dataset, key)
	select target, array_agg(part order by n) from unnest(parts) with ordinality as u(part, n) group by (n - 1) / width
	union all select target, '{}' where width = 0 and keys > 0;
end
$announce$;
