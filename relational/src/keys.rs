//! Finds the row that a key refers to.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, TimestampMicrosecondArray};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use arrow::row::{RowConverter, Rows, SortField};
use arrow::util::display::array_value_to_string;
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use rayon::prelude::*;

use crate::column::{instants, plain, plain_type};
use crate::error::refuse;
use crate::schema::{Kind, Table};
use crate::{Held, Host, Result};

/// In place of a row: part of the key is NULL.
pub(crate) const NO_KEY: u32 = u32::MAX;
/// In place of a row: no row has the key. Every row's number is lower.
pub(crate) const DANGLING: u32 = u32::MAX - 1;

const BLOCK: usize = 16_384;

/// A table's rows by primary key.
pub(crate) struct KeyIndex {
    /// The type in which each pair of columns is compared.
    types: Vec<DataType>,
    converter: RowConverter,
    keys: Rows,
    rows: HashTable<u32>,
    hasher: DefaultHashBuilder,
    _held: Held,
}

/// Refuses a primary key that occurs twice. `key` holds its columns.
pub fn check_unique(table: &Table, key: &[ArrayRef], host: &dyn Host) -> Result<()> {
    let other = table.primary_key.iter().zip(key).map(|(name, column)| (name.clone(), column.data_type()));
    KeyIndex::new(table, key, &other.collect::<Vec<_>>(), host).map(|_| ())
}

impl KeyIndex {
    /// Indexes `key` for look-ups by `other` columns, which are given by name and type.
    pub fn new(
        table: &Table,
        key: &[ArrayRef],
        other: &[(String, &DataType)],
        host: &dyn Host,
    ) -> Result<Self> {
        let names: Vec<_> = table.primary_key.iter().map(|name| format!("{}.{name}", table.name)).collect();
        let mut types = Vec::new();
        for ((name, column), (other, other_type)) in names.iter().zip(key).zip(other) {
            let Some(common) = common_type(column.data_type(), other_type) else {
                refuse!(
                    "'{other}' ({other_type}) cannot be matched with '{name}' ({}); cast one of them",
                    column.data_type()
                );
            };
            types.push(common);
        }
        let count = key[0].len();
        let _held = host.reserve(key.iter().map(|column| 32 * count + text_bytes(column)).sum())?;
        let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect())?;
        let columns = comparable(&names, key, &types, host)?;
        let (keys, hasher) = (converter.convert_columns(&columns)?, DefaultHashBuilder::default());
        let (mut rows, hash) = (HashTable::with_capacity(count), |row| hasher.hash_one(keys.row(row)));
        for row in (0..count).filter(|&row| is_whole(&columns, row)) {
            let same = |&other: &u32| keys.row(other as usize) == keys.row(row);
            let Entry::Vacant(entry) = rows.entry(hash(row), same, |&row| hash(row as usize)) else {
                let value = key.iter().map(|column| array_value_to_string(column, row));
                refuse!(
                    "the primary key of '{}' is repeated: more than one row has {} = {}; remove the copies in a \
                     view, or declare all the columns of the key",
                    table.name,
                    table.primary_key.join(", "),
                    value.collect::<Result<Vec<_>, _>>()?.join(", ")
                );
            };
            entry.insert(row as u32);
        }
        Ok(Self { types, converter, keys, rows, hasher, _held })
    }

    /// For each key its row, [`NO_KEY`] or [`DANGLING`].
    pub fn find(&self, names: &[String], key: &[ArrayRef], host: &dyn Host) -> Result<Vec<u32>> {
        let columns = comparable(names, key, &self.types, host)?;
        let mut found = vec![NO_KEY; key[0].len()];
        found.par_chunks_mut(BLOCK).enumerate().try_for_each(|(block, found)| {
            let columns: Vec<_> =
                columns.iter().map(|column| column.slice(block * BLOCK, found.len())).collect();
            let keys = self.converter.convert_columns(&columns)?;
            for (at, key) in keys.iter().enumerate().filter(|&(at, _)| is_whole(&columns, at)) {
                let row =
                    self.rows.find(self.hasher.hash_one(key), |&row| self.keys.row(row as usize) == key);
                found[at] = row.copied().unwrap_or(DANGLING);
            }
            Ok::<_, crate::Error>(())
        })?;
        Ok(found)
    }
}

fn is_whole(key: &[ArrayRef], row: usize) -> bool {
    key.iter().all(|column| column.is_valid(row))
}

fn text_bytes(column: &ArrayRef) -> usize {
    column.as_string_view_opt().map_or(0, |texts| texts.total_buffer_bytes_used())
}

const WHOLE_NUMBERS: DataType = DataType::Decimal128(38, 0);
const INSTANTS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

fn common_type(one: &DataType, other: &DataType) -> Option<DataType> {
    let types = [plain_type(one), plain_type(other)];
    let all = |test: &dyn Fn(&DataType) -> bool| types.iter().all(test);
    match &types {
        _ if !all(&|t| !t.is_nested()) => None,
        [DataType::Null, DataType::Null] => Some(DataType::Int64),
        [DataType::Null, only] | [only, DataType::Null] => Some(only.clone()),
        [one, other] if one == other => Some(one.clone()),
        _ if all(&|t| t.is_integer() && t != &DataType::UInt64) => Some(DataType::Int64),
        _ if all(&|t| t.is_numeric() || t == &DataType::Utf8View) => Some(WHOLE_NUMBERS),
        _ if all(&|t| matches!(Kind::of(t), Some(Kind::Instant | Kind::Category))) => Some(INSTANTS),
        _ => None,
    }
}

fn comparable(
    names: &[String],
    key: &[ArrayRef],
    types: &[DataType],
    host: &dyn Host,
) -> Result<Vec<ArrayRef>> {
    let convert = |((name, column), to): ((&String, &ArrayRef), &DataType)| match plain(column)? {
        column if column.data_type() == to => Ok(column),
        column if to == &WHOLE_NUMBERS => whole_numbers(name, &column, host),
        column if to == &INSTANTS => {
            let micros =
                instants(name, &column, host)?.into_iter().map(|at| i64::try_from(at.0 / 1_000).ok());
            Ok(Arc::new(micros.collect::<TimestampMicrosecondArray>()) as ArrayRef)
        }
        column => Ok(cast(&column, to)?),
    };
    names.iter().zip(key).zip(types).map(convert).collect()
}

/// Integers with NULLs come back from pandas as floats, and from CSV files as text.
fn whole_numbers(name: &str, column: &ArrayRef, host: &dyn Host) -> Result<ArrayRef> {
    let floats = cast(column, &DataType::Float64)?;
    let floats = floats.as_primitive::<Float64Type>();
    let is_marker = |row| column.as_string_view_opt().is_some_and(|texts| host.is_missing(texts.value(row)));
    let is_fine = |row| match floats.is_valid(row) {
        true => floats.value(row).is_nan() || floats.value(row).fract() == 0.0,
        false => column.is_null(row) || is_marker(row),
    };
    if let Some(row) = (0..column.len()).find(|&row| !is_fine(row)) {
        refuse!(
            "the key '{name}' holds '{}', but is matched with numbers of another type, so it must be a whole \
             number; cast both keys to one type",
            array_value_to_string(column, row)?
        );
    }
    let missing: BooleanArray = floats.iter().map(|number| Some(number.is_none_or(f64::is_nan))).collect();
    Ok(cast(&nullif(column, &missing)?, &WHOLE_NUMBERS)?)
}
