declare
	-- The rows of this table that this transaction has logged, with this one.
	logged constant int := coalesce(nullif(current_setting(%2$L, true), ''), '0')::int + 1;
	event text := tg_op;
	changed text[];
	old_values jsonb;
	new_values jsonb;
	ignored text;
begin
	if tg_level = 'ROW' then
		if logged > {max_rows} + 1 then
			return null;
		end if;
		-- A migration may have removed a column, and that must not fail the write.
		-- Naming the table makes Postgres plan an expression again when a column's type changes.
		begin
			if tg_op = 'UPDATE' then
				changed := case when %1$L::regclass is not null then array_remove(array[%4$s]::text[], null) end;
				if changed = '{}' and not %5$s then
					return null;
				end if;
			end if;
			old_values := case when %1$L::regclass is not null then jsonb_object(%6$L::text[], array[%7$s]::text[]) end;
			new_values := case when %1$L::regclass is not null then jsonb_object(%6$L::text[], array[%8$s]::text[]) end;
		exception when others then
			event := 'UNREADABLE';
		end;
		ignored := set_config(%2$L, logged::text, true);
		if logged > {max_rows} then
			event := 'BULK';
		end if;
	end if;
	insert into {schema}.outbox (datasets, source, event, changed, old_values, new_values)
	values (%3$L, %1$L, event, changed, old_values, new_values);
	return null;
end
