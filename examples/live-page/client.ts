export { connect } from 'logtopic/client';
