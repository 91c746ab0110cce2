declare
	-- How many rows of this table this transaction has logged. If the rest need no rows, it says why:
	-- it is the place of the outbox row that stands for them, or 'dropped'.
	so_far constant text := coalesce(nullif(current_setting(%2$L, true), ''), '0');
	logged int := 1;
	happened text := tg_op;
	changed_names text[];
	old_texts jsonb;
	new_texts jsonb;
	place tid;
	ignored text;
begin
	if tg_level = 'ROW' then
		-- The writer can set so_far, so each reason needs proof. The subtraction keeps the index out of the plan.
		if so_far = 'dropped' then
			if currval('{schema}.dropped') >= date_part('epoch', now()) * 1e6 then
				return null;
			end if;
		elsif not starts_with(so_far, '(') then
			logged := so_far::int + 1;
		elsif exists (select from {schema}.outbox
			where ctid = so_far::tid and xid - pg_current_xact_id()::text::bigint = 0 and source = %1$L and event = 'BULK')
		then
			return null;
		end if;
		-- A migration may have removed a column, and that must not fail the write.
		-- Naming the table makes Postgres plan an expression again when a column's type changes.
		begin
			if tg_op = 'UPDATE' then
				changed_names := case when %1$L::regclass is not null then array_remove(array[%4$s]::text[], null) end;
				if changed_names = '{}' and not %5$s then
					return null;
				end if;
			end if;
			if logged > {max_rows} then
				happened := 'BULK';
			elsif current_setting(%2$L || '_table', true) is distinct from tg_relid::text then
				ignored := set_config(%2$L || '_table', tg_relid::text, true);
				-- The values of rows that a policy hides go only into an outbox that has a policy too.
				if exists (select from pg_class where oid in (tg_relid, %1$L::regclass) and relrowsecurity)
					and not (select relrowsecurity from pg_class where oid = '{schema}.outbox'::regclass)
				then
					happened := 'BULK';
				end if;
			end if;
			if happened <> 'BULK' then
				old_texts := case when %1$L::regclass is not null then jsonb_object(%6$L::text[], array[%7$s]::text[]) end;
				new_texts := case when %1$L::regclass is not null then jsonb_object(%6$L::text[], array[%8$s]::text[]) end;
			end if;
		exception when others then
			happened := case when logged > {max_rows} then 'BULK' else 'UNREADABLE' end;
		end;
	elsif array[tg_table_schema, tg_table_name]::text[] <> parse_ident(%1$L) then
		return null; -- Another role has put this function on a table of its own.
	end if;
	if logged %% 100 = 1 and {schema}.drops_change() then
		ignored := set_config(%2$L, 'dropped', true);
		return null;
	end if;
	insert into {schema}.outbox (datasets, source, event, changed, old_values, new_values)
	values (%3$L, %1$L, happened, changed_names, old_texts, new_texts) returning ctid into place;
	if tg_level = 'ROW' then
		ignored := set_config(%2$L, case when happened = 'BULK' then place::text else logged::text end, true);
	end if;
	return null;
end
