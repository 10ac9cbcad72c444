//! The KV cache's pages, and the tree of token runs that own them.
//!
//! An inner node is a prefix that rows share, and a leaf is one row's own tokens. Every node starts on a page of its
//! own and never splits, so sharing can end at any token and nothing is ever copied. A prefix that no row uses stays
//! until its pages are needed.

use std::collections::VecDeque;

use forebay_kernels::{PAGE_TOKENS, Span};

use crate::arch::decoder::Batch;

/// The most unused prefixes that are kept.
const MAX_IDLE: usize = 64;

pub(super) type NodeId = usize;

/// The empty prefix.
pub(super) const ROOT: NodeId = 0;

#[derive(Default)]
struct Node {
    parent: NodeId,
    children: Vec<NodeId>,
    /// Whether this is one row's own tokens.
    leaf: bool,
    /// The position of the first token.
    start: usize,
    tokens: Vec<u32>,
    /// Enough for all of `tokens`.
    pages: Vec<u32>,
    /// How many tokens have their keys and values in the cache.
    computed: usize,
    /// How many more will after the step that is being planned.
    planned: usize,
}

pub(super) struct Tree {
    nodes: Vec<Node>,
    vacant: Vec<NodeId>,
    /// Prefixes with no children, oldest first.
    idle: VecDeque<NodeId>,
    /// The last is taken first, so a job touches no more memory than it needs at once.
    free_pages: Vec<u32>,
    /// The tokens that are in the tree but not yet computed.
    pending: usize,
}

pub(super) fn pages_for(tokens: usize) -> usize {
    tokens.div_ceil(PAGE_TOKENS)
}

impl Tree {
    pub(super) fn new(pages: usize) -> Self {
        let free_pages = (0..pages as u32).rev().collect();
        Self { nodes: vec![Node::default()], vacant: Vec::new(), idle: VecDeque::new(), free_pages, pending: 0 }
    }

    /// The tokens of rows and of their prefixes that wait to be computed.
    pub(super) fn pending(&self) -> usize {
        self.pending - self.idle.iter().map(|&id| self.nodes[id].tokens.len() - self.nodes[id].computed).sum::<usize>()
    }

    /// The position after a node's last token.
    pub(super) fn end(&self, id: NodeId) -> usize {
        self.nodes[id].start + self.nodes[id].tokens.len()
    }

    /// A shared prefix that `tokens` start with, found by taking the longest match at each level.
    pub(super) fn longest_prefix(&self, tokens: &[u32]) -> NodeId {
        let mut id = ROOT;
        loop {
            let rest = &tokens[self.end(id)..];
            let children = self.nodes[id].children.iter().copied();
            let matching =
                children.filter(|&child| !self.nodes[child].leaf && rest.starts_with(&self.nodes[child].tokens));
            match matching.max_by_key(|&child| self.end(child)) {
                Some(child) => id = child,
                None => return id,
            }
        }
    }

    /// Drops unused prefixes other than `keep` until `pages` are free, and says whether they are.
    pub(super) fn make_room(&mut self, pages: usize, keep: NodeId) -> bool {
        while self.free_pages.len() < pages {
            let Some(oldest) = self.idle.iter().position(|&id| id != keep) else { return false };
            let id = self.idle.remove(oldest).expect("it was just found");
            self.remove(id);
        }
        true
    }

    /// Adds `tokens` after `parent`. There must be room.
    pub(super) fn insert(&mut self, parent: NodeId, tokens: &[u32], leaf: bool) -> NodeId {
        let first_kept = self.free_pages.len() - pages_for(tokens.len());
        let pages = self.free_pages.drain(first_kept..).rev().collect();
        let node = Node { parent, leaf, start: self.end(parent), tokens: tokens.to_vec(), pages, ..Node::default() };
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        });
        self.nodes[id] = node;
        self.nodes[parent].children.push(id);
        self.idle.retain(|&idle| idle != parent);
        self.pending += tokens.len();
        id
    }

    /// Adds a token to a leaf, unless that needs a page and there is none.
    pub(super) fn push(&mut self, leaf: NodeId, token: u32) -> bool {
        if self.nodes[leaf].tokens.len().is_multiple_of(PAGE_TOKENS) {
            if !self.make_room(1, ROOT) {
                return false;
            }
            self.nodes[leaf].pages.extend(self.free_pages.pop());
        }
        self.nodes[leaf].tokens.push(token);
        self.pending += 1;
        true
    }

    /// Frees a row's own tokens.
    pub(super) fn release(&mut self, leaf: NodeId) {
        self.remove(leaf);
        while self.idle.len() > MAX_IDLE {
            let oldest = self.idle.pop_front().expect("there are many");
            self.remove(oldest);
        }
    }

    fn remove(&mut self, id: NodeId) {
        let node = std::mem::take(&mut self.nodes[id]);
        self.vacant.push(id);
        self.free_pages.extend(node.pages.iter().rev());
        self.pending -= node.tokens.len() - node.computed;
        let siblings = &mut self.nodes[node.parent].children;
        siblings.retain(|&sibling| sibling != id);
        if siblings.is_empty() && node.parent != ROOT {
            self.idle.push_back(node.parent);
        }
    }

    /// Plans to compute what is missing up to the end of `id`, from the root down, as far as `budget` tokens reach.
    pub(super) fn plan(&mut self, id: NodeId, budget: &mut usize) {
        if id != ROOT {
            self.plan(self.nodes[id].parent, budget);
            let node = &mut self.nodes[id];
            let more = (node.tokens.len() - node.computed - node.planned).min(*budget);
            node.planned += more;
            *budget -= more;
        }
    }

    /// Writes what was planned below `id` to `batch`, and counts it as computed. Each leaf that this completes gets an
    /// output, and is added to `leaves`.
    ///
    /// The walk is depth first, so the tokens that attend to a node are side by side.
    pub(super) fn emit(&mut self, id: NodeId, batch: &mut Batch, leaves: &mut Vec<NodeId>) {
        let (node, first_query) = (&mut self.nodes[id], batch.tokens.len());
        let planned = std::mem::take(&mut node.planned);
        for i in node.computed..node.computed + planned {
            batch.tokens.push(node.tokens[i]);
            batch.step.positions.push((node.start + i) as u32);
            batch.step.slots.push(node.pages[i / PAGE_TOKENS] * PAGE_TOKENS as u32 + (i % PAGE_TOKENS) as u32);
        }
        node.computed += planned;
        self.pending -= planned;
        if node.leaf && planned > 0 && node.computed == node.tokens.len() {
            batch.outputs.push(batch.tokens.len() as u32 - 1);
            leaves.push(id);
        }

        let (span, first_page) = (batch.step.spans.len(), batch.step.pages.len());
        if id != ROOT {
            batch.step.pages.extend(&node.pages[..pages_for(node.computed)]);
            let pages = first_page..batch.step.pages.len();
            batch.step.spans.push(Span { queries: 0..0, pages, first_position: node.start, len: node.computed });
        }
        for child in 0..self.nodes[id].children.len() {
            self.emit(self.nodes[id].children[child], batch, leaves);
        }
        if batch.tokens.len() == first_query {
            batch.step.spans.truncate(span);
            batch.step.pages.truncate(first_page);
        } else if id != ROOT {
            batch.step.spans[span].queries = first_query..batch.tokens.len();
        }
    }
}
