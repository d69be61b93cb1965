//! The context's database, inside the current event's transaction. Parameters are `$1`, `$2`, ...

use std::rc::Rc;

use crate::bindings::berth::handler::sql;
pub use crate::bindings::berth::handler::sql::Value;
use crate::{Failure, Result};

/// Queues a statement without waiting for it. If it fails, the event fails.
pub fn execute(statement: &str, params: &[&dyn ToSql]) -> Result {
    sql::execute(statement, &values(params)).map_err(Failure)
}

/// Runs a statement after every queued one, and waits for its result.
pub fn query(statement: &str, params: &[&dyn ToSql]) -> Result<Rows> {
    let answer = sql::query(statement, &values(params)).map_err(Failure)?;
    let columns = Rc::<[String]>::from(answer.columns);
    let rows = answer.values.into_iter().map(|values| Row { columns: columns.clone(), values });
    Ok(Rows { rows: rows.collect(), affected: answer.affected })
}

fn values(params: &[&dyn ToSql]) -> Vec<Value> {
    params.iter().map(|param| param.to_sql()).collect()
}

#[derive(Debug)]
pub struct Rows {
    pub rows: Vec<Row>,
    /// How many rows the statement changed.
    pub affected: u64,
}

#[derive(Debug)]
pub struct Row {
    columns: Rc<[String]>,
    values: Vec<Value>,
}

impl Row {
    /// A column that may be null needs an `Option`.
    #[track_caller]
    pub fn get<T: FromSql>(&self, column: &str) -> Result<T> {
        let mut found = (0..self.columns.len()).filter(|&index| self.columns[index] == column);
        let (Some(index), None) = (found.next(), found.next()) else {
            let columns = &self.columns;
            return Err(Failure::unhandled(format!("`{column}` must be once in {columns:?}")));
        };
        let (value, wanted) = (&self.values[index], std::any::type_name::<T>());
        match T::from_sql(value) {
            Some(value) => Ok(value),
            None => Err(Failure::unhandled(format!("`{column}` is {value:?}, not {wanted}"))),
        }
    }
}

/// A parameter. Types with no case in [`Value`], such as uuid and numeric, go as text.
pub trait ToSql {
    fn to_sql(&self) -> Value;
}

pub trait FromSql: Sized {
    fn from_sql(value: &Value) -> Option<Self>;
}

macro_rules! to_sql {
    ($($type:ty),+ => |$it:ident| $value:expr) => {
        $(impl ToSql for $type {
            fn to_sql(&self) -> Value {
                let $it = self;
                $value
            }
        })+
    };
}

to_sql!(bool => |it| Value::Boolean(*it));
to_sql!(i64 => |it| Value::Integer(*it));
to_sql!(i8, i16, i32, u8, u16, u32 => |it| Value::Integer((*it).into()));
// Past a bigint, as text: a numeric column takes it, and any other refuses it.
to_sql!(u64, usize, i128, u128 => |it| (*it).try_into().map_or_else(|_| Value::Text(it.to_string()), Value::Integer));
to_sql!(f64 => |it| Value::Real(*it));
to_sql!(f32 => |it| Value::Real((*it).into()));
to_sql!(str, String => |it| Value::Text(it.to_string()));
to_sql!([u8], Vec<u8> => |it| Value::Blob(it.to_vec()));
to_sql!(Value => |it| it.clone());

/// Only an array or an object goes as JSON text.
impl ToSql for serde_json::Value {
    fn to_sql(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(it) => it.to_sql(),
            Self::Number(it) if it.is_f64() => it.as_f64().to_sql(),
            Self::Number(it) => it.as_i128().to_sql(),
            Self::String(it) => it.to_sql(),
            json => Value::Text(json.to_string()),
        }
    }
}

impl<T: ToSql + ?Sized> ToSql for &T {
    fn to_sql(&self) -> Value {
        T::to_sql(self)
    }
}

impl<T: ToSql> ToSql for Option<T> {
    fn to_sql(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_sql)
    }
}

macro_rules! from_sql {
    ($($type:ty),+ => $cases:tt) => { $(from_sql!(@one $type, $cases);)+ };
    (@one $type:ty, { $($case:pat => $result:expr),+ }) => {
        impl FromSql for $type {
            fn from_sql(value: &Value) -> Option<Self> {
                match value {
                    $($case => $result,)+
                    _ => None,
                }
            }
        }
    };
}

// SQLite keeps booleans as integers.
from_sql!(bool => { Value::Boolean(it) => Some(*it), Value::Integer(it @ (0 | 1)) => Some(*it == 1) });
from_sql!(i16, i32, u16, u32, u64, usize => { Value::Integer(it) => (*it).try_into().ok() });
from_sql!(i64 => { Value::Integer(it) => Some(*it) });
from_sql!(f64 => { Value::Real(it) => Some(*it), Value::Integer(it) => Some(*it as f64) });
from_sql!(String => { Value::Text(it) => Some(it.clone()) });
from_sql!(Vec<u8> => { Value::Blob(it) => Some(it.clone()) });

impl FromSql for Value {
    fn from_sql(value: &Value) -> Option<Self> {
        Some(value.clone())
    }
}

impl<T: FromSql> FromSql for Option<T> {
    fn from_sql(value: &Value) -> Option<Self> {
        if matches!(value, Value::Null) { Some(None) } else { T::from_sql(value).map(Some) }
    }
}
