-- The plans are kept in a function, which outlasts a crash and which no publication sends. Refreshers read its source.
execute format('create or replace function {schema}.plans() returns jsonb language sql stable as %L',
	format('select $plans$%s$plans$::pg_catalog.jsonb', replace(plans::text, '$', chr(92) || 'u0024')));

-- Each table has one function, which logs what all of its datasets need.
wanted := '{}';
for watched in
	with needs as (
		select p.key as dataset, t.key as name, t.value as need
		from jsonb_each(plans) as p, jsonb_each(p.value -> 'Triggers') as t where to_regclass(t.key) is not null
	), columns as (
		select distinct name, use, c collate "C" as c, '"' || replace(c, '"', '""') || '"' as quoted
		from needs, unnest(array['Compared', 'Logged']) as use, jsonb_array_elements_text(nullif(need -> use, 'null')) as c
	)
	select name, min(need ->> 'Name') as trigger, bool_or(changes ? dataset) as asked, format({trigger}, name, 'everwarm.' || min(need ->> 'Name'),
		array_agg(dataset order by dataset collate "C"),
		-- Comparing bytes works for every type, and tells 1.0 from 1.00.
		(select string_agg(format('case when record_image_ne(row(old.%s), row(new.%1$s)) then %L end', quoted, c), ', ' order by c)
			from columns where columns.name = needs.name and use = 'Compared'),
		bool_or((need -> 'AnyColumn')::bool)::text,
		array(select c from columns where columns.name = needs.name and use = 'Logged' order by c),
		-- Unlike a cast, format runs no function that the table's owner wrote.
		(select string_agg(format($$case when old.%s is not null then format('%%s', old.%1$s) end$$, quoted), ', ' order by c)
			from columns where columns.name = needs.name and use = 'Logged'),
		(select string_agg(format($$case when new.%s is not null then format('%%s', new.%1$s) end$$, quoted), ', ' order by c)
			from columns where columns.name = needs.name and use = 'Logged')) as body
	from needs group by name order by name
loop
	logger := format('{schema}.%s()', watched.trigger);
	members := array(
		with recursive tree(oid) as (select to_regclass(watched.name)::oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid)
		select oid from tree join pg_class using (oid) where relpersistence <> 't');
	if (select prosrc from pg_proc where oid = to_regprocedure(logger)) is distinct from watched.body
		or (select count(*) from pg_trigger t join pg_class c on c.oid = tgrelid
			where tgfoid = to_regprocedure(logger) and tgrelid = any (members)
				and (tgenabled = 'A' or tgenabled = 'O' and tgnargs = 0 and not pg_has_role(relowner, 'usage'))) <> cardinality(members) + 1
	then
		-- Dropping a trigger blocks reads, so the function is replaced where it is. It is dropped only if it is another role's,
		-- if it came with a table that had this name before, or if Postgres 13 leaves no other way to wait for the table's writers.
		unwanted := array(select oid from pg_proc p
			where pronamespace = to_regnamespace({schema_text}) and starts_with(proname, watched.trigger) and (not pg_has_role(proowner, 'usage')
				or exists (select from pg_trigger join pg_class c on c.oid = tgrelid
					where tgfoid = p.oid and (tgrelid <> all (members) or not modern and not pg_has_role(relowner, 'usage')
						or tgrelid <> to_regclass(watched.name) and (tgname ~ '_statement$' or relispartition and tgparentid = 0)))));
{drop}
		-- In format 2, the name went on with a digest.
		for dropped in select oid from pg_proc where pronamespace = to_regnamespace({schema_text}) and starts_with(proname, watched.trigger || '_') loop
			execute format('alter function %s rename to %s', dropped, watched.trigger);
		end loop;
		execute format($$create or replace function %s returns trigger language plpgsql security definer set search_path = pg_catalog, pg_temp
			set datestyle = 'ISO' set timezone = 'UTC' set extra_float_digits = 1 set bytea_output = 'hex' set intervalstyle = 'postgres'
			set enable_seqscan = off as %L$$, logger, watched.body);
		-- Whoever adds a partition needs this, because the partition inherits the trigger.
		execute format('grant execute on function %s to public', logger);
		-- The lock waits for the writers that have run the old function.
		tables := members;
		lock_mode := 'share row exclusive';
{lock}
		-- ALWAYS makes a trigger fire for logical replication too. Only the table's owner may
		-- set it. The trigger's argument records that, since ENABLE TRIGGER takes it away.
		for statement in
			select case when modern or not exists (select from pg_trigger where tgrelid = c.oid and tgname = watched.trigger || '_' || level)
					then format('create %s trigger %s_%s after %s on %s for each %3$s execute function %6$s(%7$s);', case when modern then 'or replace' end,
						watched.trigger, level, events, oid::regclass, left(logger, -2), case when pg_has_role(relowner, 'usage') then 'always' end) else '' end
				|| case when pg_has_role(relowner, 'usage')
					then format('alter table %s enable always trigger %s_%s', oid::regclass, watched.trigger, level) else '' end
			from pg_class c, (values ('row', 'insert or update or delete'), ('statement', 'truncate')) as kinds(level, events)
			where oid = any (members) and (oid = to_regclass(watched.name) or level = 'row' and not relispartition)
		loop
			execute statement;
		end loop;
	end if;
	if watched.asked and exists (select from pg_trigger where tgfoid = to_regprocedure(logger) and tgenabled <> 'A' and exists (
		select from pg_subscription_rel where srrelid = tgrelid or srrelid in (select relid from pg_partition_ancestors(tgrelid)))) then
		raise 'a subscription writes to %, and only triggers that its owner installs see that; run `refresher feed install` as the owner', watched.name;
	end if;
	wanted := wanted || to_regprocedure(logger)::oid;
end loop;
