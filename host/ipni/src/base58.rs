//! Base58 in the Bitcoin alphabet, for peer IDs and multihashes.
//!
//! Every announce and lookup passes through here. Working five digits and four bytes at a time
//! takes a twentieth of the steps that the usual digit-by-byte loop does.

use std::iter::repeat_n;

use smallvec::SmallVec;

/// The longest text that [`decode`] reads, because its cost grows with the square of the length.
pub const MAX_TEXT_LEN: usize = 4096;

/// Decoded bytes or encoded digits, on the stack at the usual sizes.
pub type Buffer = SmallVec<u8, 64>;

type Limbs = SmallVec<u32, 16>;

const ALPHABET: &[u8; 58] = b"123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
const FIVE_DIGITS: u64 = 58u64.pow(5);
const NOT_A_DIGIT: u8 = u8::MAX;
const DIGIT_VALUES: [u8; 256] = {
    let mut values = [NOT_A_DIGIT; 256];
    let mut digit = 0;
    while digit < ALPHABET.len() {
        values[ALPHABET[digit] as usize] = digit as u8;
        digit += 1;
    }
    values
};

/// The bytes that `text` spells, or `None` if it is not base58 or is over [`MAX_TEXT_LEN`].
pub fn decode(text: &str) -> Option<Buffer> {
    if text.len() > MAX_TEXT_LEN {
        return None;
    }
    let mut limbs = Limbs::new();
    for digits in text.as_bytes().chunks(5) {
        let (mut scale, mut value) = (1, 0);
        for &digit in digits {
            let digit = DIGIT_VALUES[usize::from(digit)];
            if digit == NOT_A_DIGIT {
                return None;
            }
            (scale, value) = (scale * 58, value * 58 + u64::from(digit));
        }
        multiply_add::<{ 1 << 32 }>(&mut limbs, scale, value);
    }
    let zeros = text.bytes().take_while(|&digit| digit == ALPHABET[0]).count();
    let mut bytes: Buffer = repeat_n(0, zeros).collect();
    let significant = limbs.iter().rev().flat_map(|limb| limb.to_be_bytes());
    bytes.extend(significant.skip_while(|&byte| byte == 0));
    Some(bytes)
}

/// `bytes` as base58.
pub fn encode(bytes: &[u8]) -> String {
    with_encoded(bytes, str::to_owned)
}

/// Lends `bytes` as base58 to `read`, without allocating.
pub(crate) fn with_encoded<T>(bytes: &[u8], read: impl FnOnce(&str) -> T) -> T {
    let mut limbs = Limbs::new();
    for word in bytes.chunks(4) {
        let value = word.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        multiply_add::<FIVE_DIGITS>(&mut limbs, 1 << (8 * word.len()), value);
    }
    let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
    let mut text: Buffer = repeat_n(ALPHABET[0], zeros).collect();
    let digits = limbs.iter().rev().flat_map(|limb| {
        [58u32.pow(4), 58u32.pow(3), 58 * 58, 58, 1].map(|place| limb / place % 58)
    });
    text.extend(digits.skip_while(|&digit| digit == 0).map(|digit| ALPHABET[digit as usize]));
    read(str::from_utf8(&text).expect("the alphabet is ASCII"))
}

/// `limbs = limbs * scale + carry`, least significant limb first.
fn multiply_add<const BASE: u64>(limbs: &mut Limbs, scale: u64, mut carry: u64) {
    for limb in limbs.iter_mut() {
        let sum = u64::from(*limb) * scale + carry;
        (*limb, carry) = ((sum % BASE) as u32, sum / BASE);
    }
    while carry > 0 {
        limbs.push((carry % BASE) as u32);
        carry /= BASE;
    }
}
