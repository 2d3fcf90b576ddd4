use foldhash::HashMap;
use smol_str::SmolStr;

use super::{Filter, Name, Token};

/// Values filed under patterns. A look-up walks the tokens of the name, so its cost does not grow
/// with the number of patterns that do not match.
#[derive(Clone, Debug)]
pub struct FilterIndex<T> {
    /// The values of the pattern that ends here.
    here: Vec<T>,
    /// The values of the pattern that ends here with `#`.
    rest: Vec<T>,
    one: Option<Box<Self>>,
    literals: HashMap<SmolStr, Self>,
}

impl<T> Default for FilterIndex<T> {
    fn default() -> Self {
        Self { here: Vec::new(), rest: Vec::new(), one: None, literals: HashMap::default() }
    }
}

impl<T> FilterIndex<T> {
    /// Whether nothing is filed.
    pub fn is_empty(&self) -> bool {
        self.here.is_empty()
            && self.rest.is_empty()
            && self.one.is_none()
            && self.literals.is_empty()
    }

    /// Files `value` under `filter`, beside any that are there already.
    pub fn insert(&mut self, filter: &Filter, value: T) {
        let mut node = self;
        for token in filter.tokens() {
            node = match token {
                Token::Literal(literal) => node.literals.entry(literal.into()).or_default(),
                Token::One => node.one.get_or_insert_default(),
                Token::Rest => return node.rest.push(value),
            };
        }
        node.here.push(value);
    }

    /// Takes out the first value filed under exactly `filter` that `wanted` picks.
    pub fn remove(&mut self, filter: &Filter, wanted: impl FnMut(&T) -> bool) -> Option<T> {
        self.remove_below(filter.tokens(), wanted)
    }

    fn remove_below<'a>(
        &mut self,
        mut tokens: impl Iterator<Item = Token<'a>>,
        wanted: impl FnMut(&T) -> bool,
    ) -> Option<T> {
        let values = match tokens.next() {
            None => &mut self.here,
            Some(Token::Rest) => &mut self.rest,
            Some(Token::One) => {
                let removed = self.one.as_mut()?.remove_below(tokens, wanted);
                self.one.take_if(|child| child.is_empty());
                return removed;
            }
            Some(Token::Literal(literal)) => {
                let child = self.literals.get_mut(literal)?;
                let removed = child.remove_below(tokens, wanted);
                if child.is_empty() {
                    self.literals.remove(literal);
                }
                return removed;
            }
        };
        let position = values.iter().position(wanted)?;
        Some(values.remove(position))
    }

    /// Calls `visit` once with each value whose pattern matches `name`, in no fixed order.
    pub fn for_each_match<'a>(&'a self, name: &Name, mut visit: impl FnMut(&'a T)) {
        let tokens = name.as_str().split('.').map(Token::Literal);
        self.walk(tokens, &mut visit);
    }

    /// Calls `visit` once with each value whose pattern shares at least one name with `filter`.
    pub fn for_each_overlap<'a>(&'a self, filter: &Filter, mut visit: impl FnMut(&'a T)) {
        self.walk(filter.tokens(), &mut visit);
    }

    fn walk<'a, 'b>(
        &'a self,
        mut tokens: impl Iterator<Item = Token<'b>> + Clone,
        visit: &mut impl FnMut(&'a T),
    ) {
        self.rest.iter().for_each(&mut *visit);
        let unread = tokens.clone();
        match tokens.next() {
            None => self.here.iter().for_each(visit),
            Some(Token::Literal(literal)) => {
                for child in self.literals.get(literal).into_iter().chain(self.one.as_deref()) {
                    child.walk(tokens.clone(), visit);
                }
            }
            Some(Token::One) => self.children().for_each(|child| child.walk(tokens.clone(), visit)),
            Some(Token::Rest) => {
                self.here.iter().for_each(&mut *visit);
                self.children().for_each(|child| child.walk(unread.clone(), visit));
            }
        }
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        self.literals.values().chain(self.one.as_deref())
    }
}
